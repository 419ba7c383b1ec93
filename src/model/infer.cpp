#include <onnx/checker.h>
#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>

#include "model/io.h"
#include "model/proto.h"
#include "tare/error.h"

namespace tare {
namespace {

void collect_types(const onnx::GraphProto& graph, Types& types) {
  for (const auto* list : {&graph.input(), &graph.value_info(), &graph.output()}) {
    for (const auto& info : *list) types[info.name()] = to_value(info);
  }
  for (const auto& node : graph.node()) {
    for (const auto& attribute : node.attribute()) {
      if (attribute.has_g()) collect_types(attribute.g(), types);
    }
  }
}

bool takes_half(const std::vector<onnx::OpSchema::FormalParameter>& parameters, size_t index) {
  if (parameters.empty()) return false;
  const auto& types = parameters[std::min(index, parameters.size() - 1)].GetTypes();  // the last may be variadic
  return std::ranges::any_of(types, [](const std::string* type) { return *type == "tensor(float16)"; });
}

}  // namespace

void check_operators(const Model& model) {
  const onnx::ModelProto proto = to_proto(model, Weights::as_inputs);
  const std::function<void(const onnx::GraphProto&)> check = [&](const onnx::GraphProto& graph) {
    for (const auto& node : graph.node()) {
      if (!node.domain().empty()) continue;
      const auto* schema = onnx::OpSchemaRegistry::Schema(node.op_type(), model.opset);
      if (schema == nullptr) throw Error("node '" + node.name() + "': there is no " + node.op_type());
      try {
        schema->Verify(node);
      } catch (const std::exception& problem) {
        throw Error("node '" + node.name() + "': " + problem.what());
      }
      for (const auto& attribute : node.attribute()) check(attribute.g());
    }
  };
  check(proto.graph());
}

bool input_takes_half(const Node& node, size_t input, int opset) {
  const auto* schema = onnx::OpSchemaRegistry::Schema(node.op, opset, node.domain);
  return schema != nullptr && takes_half(schema->inputs(), input);
}

bool output_takes_half(const Node& node, size_t output, int opset) {
  const auto* schema = onnx::OpSchemaRegistry::Schema(node.op, opset, node.domain);
  return schema != nullptr && takes_half(schema->outputs(), output);
}

Types infer_types(const Model& model) {
  onnx::ModelProto proto = to_proto(model, Weights::as_inputs);
  try {
    onnx::shape_inference::InferShapes(proto, onnx::OpSchemaRegistry::Instance(),
                                       onnx::ShapeInferenceOptions(false, 0, true));
  } catch (const std::exception&) {
    // A wrong declaration stops inference; what it found until then still holds.
  }
  Types types;
  collect_types(proto.graph(), types);
  for (const auto& [name, tensor] : model.constants) types[name] = {name, tensor.type, tensor.shape};
  return types;
}

void validate(const Model& model) {
  onnx::ModelProto proto = to_proto(model, Weights::as_inputs);
  try {
    onnx::checker::check_model(proto, /*full_check=*/true);
  } catch (const std::exception& problem) {
    throw Error(problem.what());
  }
}

}  // namespace tare
