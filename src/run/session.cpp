#include "run/session.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <utility>

#include "base/fail.h"
#include "model/io.h"
#include "run/library.h"
#include "run/snap.h"

namespace tare {
namespace {

// ONNX Runtime runs a kernel on the thread that called Run, so this reaches the right run's hook.
struct CurrentRun {
  const Hook& hook;
  std::exception_ptr failure;
  OrtKernelContext* unanswered = nullptr;  // of the running hook, until its result has a place
};
thread_local CurrentRun* current_run = nullptr;

template <class Value>
Tensor view_of(const Value& value, std::shared_ptr<const void> owner = {}) {
  if (!value.IsTensor()) return {};
  const auto info = value.GetTensorTypeAndShapeInfo();
  const auto type = static_cast<DType>(info.GetElementType());
  if (type == DType::string) return {};
  return {type, info.GetShape(), {std::move(owner), value.GetTensorRawData()}};
}

Ort::Value borrow(const Tensor& tensor) {
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(cpu, const_cast<void*>(tensor.data.get()), tensor.bytes(), tensor.shape.data(),
                                  tensor.shape.size(), static_cast<ONNXTensorElementDataType>(tensor.type));
}

struct HookKernel {
  size_t id;

  OrtStatusPtr ComputeV2(OrtKernelContext* raw) const {
    try {
      const Ort::KernelContext context(raw);
      std::vector<Tensor> inputs;
      for (size_t i = 0; i < context.GetInputCount(); ++i) inputs.push_back(view_of(context.GetInput(i)));
      Tensor result;
      if (current_run != nullptr && current_run->hook) {
        current_run->unanswered = raw;
        result = current_run->hook(id, inputs);
        if (current_run->unanswered == nullptr) return nullptr;
      }
      void* place = context.GetOutput(0, result.shape).GetTensorMutableRawData();
      if (result.bytes() > 0) std::memcpy(place, result.data.get(), result.bytes());
      return nullptr;
    } catch (...) {
      if (current_run != nullptr) current_run->failure = std::current_exception();
      return Ort::GetApi().CreateStatus(ORT_FAIL, "a hook failed");
    }
  }
};

struct HookOperator : Ort::CustomOpBase<HookOperator, HookKernel, /*WithStatus=*/true> {
  OrtStatusPtr CreateKernelV2(const OrtApi&, const OrtKernelInfo* info, void** kernel) const {
    *kernel = new HookKernel{static_cast<size_t>(Ort::ConstKernelInfo(info).GetAttribute<int64_t>("id"))};
    return nullptr;
  }
  const char* GetName() const { return "Hook"; }
  size_t GetInputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; }
  OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t) const { return INPUT_OUTPUT_VARIADIC; }
  bool GetVariadicInputHomogeneity() const { return false; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetOutputType(size_t) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }
};

Ort::SessionOptions session_options(const Runtime& runtime, Kernels kernels, Ort::CustomOpDomain& hooks) {
  static const HookOperator hook;
  hooks.Add(&hook);
  hooks.Add(snap_operator());
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL).Add(hooks);
  if (kernels == Kernels::unoptimized) options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  if (kernels == Kernels::unoptimized || kernels == Kernels::backward) options.DisableMemPattern();
  if (kernels == Kernels::backward)  // or what is to be computed twice would be merged again
    options.AddConfigEntry("optimization.disable_specified_optimizers", "CommonSubexpressionElimination");
  if (kernels != Kernels::integer) {
    add_provider(options, runtime);
    options.AddConfigEntry("session.disable_quant_qdq", "1");
    options.AddConfigEntry("session.disable_double_qdq_remover", "1");
  }
  for (const auto& path : runtime.ops_libraries) {
    try {
      options.RegisterCustomOpsLibrary(fs::absolute(path).c_str());
    } catch (const Ort::Exception& problem) {
      fail("{}: not a usable custom-operator library: {}. Check --ops-library.", path.string(), problem.what());
    }
  }
  return options;
}

// ONNX Runtime registers custom domains without a lock, so two first sessions would race. It does so before it
// reads the model, so an empty one serves.
void register_domains(const Ort::Env& environment, const Runtime& runtime, const Ort::SessionOptions& options) {
  static std::mutex mutex;
  static std::set<std::pair<const Ort::Env*, std::vector<fs::path>>> registered;
  const std::scoped_lock lock(mutex);
  if (!registered.emplace(&environment, runtime.ops_libraries).second) return;
  OrtSession* none = nullptr;
  const Ort::Status refusal(Ort::GetApi().CreateSessionFromArray(environment, "", 0, options, &none));
}

// ONNX Runtime copies the weights that it is given, and packs, folds or dequantizes them into further copies. That pays
// over many runs, but not for a few, and a very large model has no room for it.
bool shares_weights(const Model& model, const Runtime& runtime, Kernels kernels) {
  constexpr int64_t very_large = 1 << 28;
  if (kernels == Kernels::integer || runtime.provider != "cpu") return false;
  int64_t elements = 0;
  for (const auto& [name, tensor] : model.constants) elements += tensor.size();
  return kernels == Kernels::unoptimized || elements > very_large;
}

// Makes inputs of the weights, which are then read in place, and returns them.
Sample weights_to_inputs(Model& model) {
  const Index index(model.graph);
  constexpr size_t least_bytes = 1 << 14;  // opening a session takes time that grows with the square of its inputs
  // A custom operator may insist on a constant, and a batch norm in training mode overwrites its moments.
  const auto needs_copy = [](const Index::Use& use) {
    return !use.node->domain.empty() || (use.node->is("BatchNormalization") && use.node->outputs.size() > 1);
  };
  Sample weights;
  for (const auto& [name, tensor] : model.constants) {
    if (tensor.bytes() < least_bytes || std::ranges::any_of(index.readers(name), needs_copy)) continue;
    model.graph.inputs.push_back({name, tensor.type, tensor.shape});
    weights[name] = tensor;
  }
  for (const auto& [name, tensor] : weights) model.constants.erase(name);
  return weights;
}

// Each of ONNX Runtime's passes sorts the nodes, in time proportional to the number that are ready but listed later.
// Listing them by their depth keeps those few. Of a node's inputs it first computes the one that is listed last, so a
// weight is also dequantized just before its use. Unread nodes keep their order, which decides when they run.
void list_by_depth(Graph& graph) {
  std::unordered_map<std::string, size_t> depths;
  std::unordered_set<std::string> read;
  for (const Node& node : graph.nodes) {
    size_t depth = 0;
    for (const std::string& name : tensors_read(node)) depth = std::max(depth, depths[*read.insert(name).first]);
    for (const std::string& name : node.outputs) depths[name] = name.empty() ? 0 : depth + 1;
  }
  std::multimap<size_t, Node> sorted;
  for (Node& node : graph.nodes) {
    size_t depth = 0;
    for (const std::string& name : node.outputs) depth = std::max(depth, read.contains(name) ? depths[name] : 0);
    sorted.emplace(depth, std::move(node));
  }
  graph.nodes.assign_range(sorted | std::views::values | std::views::as_rvalue);
}

// Opening such a graph takes time that grows with the square of its nodes, and would outlast all the runs.
bool is_vast(const Model& model) { return model.graph.nodes.size() > 12'000; }

// Rewrites the model into the form that ONNX Runtime opens and runs fastest.
void prepare(Model& model, const Runtime& runtime, Kernels kernels) {
  if (kernels == Kernels::as_written && runtime.provider == "cpu") snap_pairs(model);
  // Where it knows sizes, ONNX Runtime holds each freed buffer for a later tensor of that size, which a backward pass
  // has no room for. With symbolic sizes, or in a vast graph with few known ones, finding those pairs takes longer
  // than many runs.
  const bool spares_memory = kernels == Kernels::backward && !is_vast(model);
  for (Value& input : model.graph.inputs) {
    if (spares_memory || (kernels != Kernels::integer && is_dynamic(input))) input.shape.reset();
  }
  list_by_depth(model.graph);
  // ONNX Runtime drops unread weights as it loads, and then refuses their values.
  const Index index(model.graph);
  std::erase_if(model.constants, [&](const auto& entry) {
    return index.readers(entry.first).empty() && !index.outputs.contains(entry.first);
  });
}

}  // namespace

std::span<float> hook_result(const Shape& shape) {
  const Ort::KernelContext context(std::exchange(current_run->unanswered, nullptr));
  return {context.GetOutput(0, shape).GetTensorMutableData<float>(), static_cast<size_t>(element_count(shape))};
}

Node hook_node(Editor& editor, size_t id, Names inputs) {
  const std::string name = editor.fresh("hook");
  return {"Hook", std::move(inputs), {name}, {{"id", static_cast<int64_t>(id)}}, name, own_domain};
}

Model with_taps(Model model, const std::vector<Names>& taps) {
  Editor editor(model);
  for_each_graph(model.graph, [&](Graph& graph) {
    std::unordered_set<std::string> defined;
    for (const Value& input : graph.inputs) defined.insert(input.name);
    for (const Node& node : graph.nodes) defined.insert(node.outputs.begin(), node.outputs.end());
    // ONNX Runtime schedules depth first from the last node that nothing reads. With every output given a
    // reader and the taps in reverse, each tap runs as soon as its tensor exists.
    if (&graph == &model.graph) {
      for (const Value& output : graph.outputs) {
        if (output.type == DType::f32 && defined.contains(output.name))
          editor.add(graph.nodes, "idle", "Size", {output.name});
      }
    }
    for (size_t id = taps.size(); id-- > 0;) {
      if (defined.contains(taps[id][0])) graph.nodes.push_back(hook_node(editor, id, taps[id]));
    }
  });
  return model;
}

struct Session::State {
  std::shared_ptr<const Ort::Env> environment;
  Ort::CustomOpDomain hooks{own_domain};
  std::vector<Tensor> weights;  // borrowed by the session
  Sample fed_weights;
  Names inputs, outputs;
  Ort::Session session{nullptr};
};

Session::Session(const Model& model, const Runtime& runtime, Kernels kernels, const fs::path& fused_copy)
    : state_(std::make_shared<State>(use_library(runtime))) {
  Model used = model;
  prepare(used, runtime, kernels);
  if (kernels != Kernels::integer && is_vast(model)) kernels = Kernels::unoptimized;
  if (shares_weights(used, runtime, kernels)) state_->fed_weights = weights_to_inputs(used);
  Ort::SessionOptions options = session_options(runtime, kernels, state_->hooks);
  register_domains(*state_->environment, runtime, options);
  if (!fused_copy.empty())
    options.SetGraphOptimizationLevel(ORT_ENABLE_EXTENDED).SetOptimizedModelFilePath(fused_copy.c_str());
  // A graph without inputs folds constants, once. Its results can then be freed one by one as they are copied.
  if (model.graph.inputs.empty()) options.DisableCpuMemArena();
  for (const Value& input : model.graph.inputs) state_->inputs.push_back(input.name);
  for (const Value& output : model.graph.outputs) state_->outputs.push_back(output.name);
  try {
    Names names;
    std::vector<Ort::Value> values;
    for (const auto& [name, tensor] : used.constants) {
      if (tensor.bytes() <= small_constant_bytes) continue;
      names.push_back(name);
      values.push_back(borrow(state_->weights.emplace_back(tensor)));
    }
    if (!names.empty()) options.AddExternalInitializers(names, values);
    const std::string bytes = serialize_without_weights(used);
    state_->session = Ort::Session(*state_->environment, bytes.data(), bytes.size(), options);
  } catch (const Ort::Exception& problem) {
    if (std::string_view(problem.what()).contains("ValidateOpsetForDomain"))
      fail("its opset is newer than this ONNX Runtime. Export it with an older one, or give a newer --runtime");
    fail("ONNX Runtime cannot load the model: {}", problem.what());
  }
}

std::vector<Tensor> Session::run(const Sample& sample, const Hook& hook) const {
  std::vector<const char*> inputs, outputs;
  std::vector<Ort::Value> values;
  for (const std::string& name : state_->outputs) outputs.push_back(name.c_str());
  CurrentRun run{hook};
  CurrentRun* const outer = std::exchange(current_run, &run);
  try {
    for (const std::string& name : state_->inputs) {
      if (!sample.contains(name)) continue;  // ONNX Runtime names what is missing
      inputs.push_back(name.c_str());
      values.push_back(borrow(sample.at(name)));
    }
    for (const auto& [name, tensor] : state_->fed_weights) {
      inputs.push_back(name.c_str());
      values.push_back(borrow(tensor));
    }
    values = state_->session.Run(Ort::RunOptions{nullptr}, inputs.data(), values.data(), values.size(), outputs.data(),
                                 outputs.size());
    current_run = outer;
  } catch (const Ort::Exception& problem) {
    current_run = outer;
    if (run.failure) std::rethrow_exception(run.failure);
    fail("the model cannot run: {}", problem.what());
  }
  // Copied, because a value would keep the session's whole arena alive, or point into the sample.
  std::vector<Tensor> results;
  for (Ort::Value& result : values) {
    const Ort::Value value = std::move(result);
    const Tensor view = view_of(value);
    const auto bytes = view.values<char>();
    results.push_back(make_tensor(view.shape, std::vector(bytes.begin(), bytes.end()), view.type));
  }
  return results;
}

}  // namespace tare
