#include "run/snap.h"

#include "run/library.h"
#include "stats/kernels.h"

namespace tare {
namespace {

struct SnapKernel {
  float step, least, greatest;

  OrtStatusPtr ComputeV2(OrtKernelContext* raw) const {
    const Ort::KernelContext context(raw);
    const Ort::ConstValue input = context.GetInput(0);
    const Shape shape = input.GetTensorTypeAndShapeInfo().GetShape();
    snap({input.GetTensorData<float>(), static_cast<size_t>(element_count(shape))}, step, least, greatest,
         context.GetOutput(0, shape).GetTensorMutableData<float>());
    return nullptr;
  }
};

struct SnapOperator : Ort::CustomOpBase<SnapOperator, SnapKernel, /*WithStatus=*/true> {
  SnapOperator() {
    GetMayInplace = [](int** inputs, int** outputs) -> size_t {
      static int first = 0;
      *inputs = *outputs = &first;
      return 1;
    };
    ReleaseMayInplace = [](int*, int*) {};
  }
  OrtStatusPtr CreateKernelV2(const OrtApi&, const OrtKernelInfo* raw, void** kernel) const {
    const Ort::ConstKernelInfo info(raw);
    *kernel = new SnapKernel{info.GetAttribute<float>("step"), info.GetAttribute<float>("least"),
                             info.GetAttribute<float>("greatest")};
    return nullptr;
  }
  // This interface cannot tell an unknown rank from a scalar, and would take an unknown size for -1.
  static OrtStatusPtr InferOutputShape(Ort::ShapeInferContext& context) {
    const auto& shape = context.GetInputShape(0);
    const bool known = std::ranges::all_of(shape, [](const auto& size) { return size.IsInt() && size.AsInt() >= 0; });
    return known && !shape.empty() ? context.SetOutputShape(0, shape).release() : nullptr;
  }
  const char* GetName() const { return "Snap"; }
  size_t GetInputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
};

// A snap's attributes for the grid of a Q or DQ; none unless that has 8 bits and one FP32 scale.
std::optional<std::array<float, 3>> grid_of(const Model& model, const Node& node) {
  const Tensor *scale = model.constant(node, 1), *zero = model.constant(node, 2);
  if (scale == nullptr || zero == nullptr || scale->type != DType::f32 || scale->size() != 1 || zero->size() != 1 ||
      (zero->type != DType::i8 && zero->type != DType::u8) || node.integer("precision", 0) != 0 ||
      (node.is("DequantizeLinear") && node.integer("output_dtype", 0) != 0))
    return {};
  const float least = (zero->type == DType::i8 ? -128.F : 0.F) - to_vector<float>(*zero)[0];
  return std::array{scale->values()[0], least, least + 255};
}

}  // namespace

const OrtCustomOp* snap_operator() {
  static const SnapOperator snap;
  return &snap;
}

void snap_pairs(Model& model) {
  if (model.opset >= 23) return;  // where a Q's input need not have the type of its scale
  const Index index(model.graph);
  const std::unordered_set<std::string> constant = stemming_from_constants(model);  // are better folded
  std::unordered_set<std::string> snapped;
  for_each_node(model.graph, [&](Node& node) {
    if (!node.is("QuantizeLinear") || constant.contains(node.inputs[0]) || index.outputs.contains(node.outputs[0]))
      return;
    const auto grid = grid_of(model, node);
    const auto undoes = [&](const Index::Use& use) {
      return use.node->is("DequantizeLinear") && grid_of(model, *use.node) == grid;
    };
    if (!grid || !std::ranges::all_of(index.readers(node.outputs[0]), undoes)) return;
    const auto [step, least, greatest] = *grid;
    snapped.insert(node.outputs[0]);
    node = {"Snap",    {node.inputs[0]}, node.outputs, {{"step", step}, {"least", least}, {"greatest", greatest}},
            node.name, own_domain};
  });
  for_each_node(model.graph, [&](Node& node) {
    if (node.is("DequantizeLinear") && snapped.contains(node.inputs[0]))
      node = {"Identity", {node.inputs[0]}, node.outputs, {}, node.name};
  });
}

}  // namespace tare
