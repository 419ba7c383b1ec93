#include <onnx/defs/schema.h>

#include "target/facts.h"

namespace tare {
namespace {

// By the names that schemas give them.
const std::unordered_map<std::string, DType>& tensor_types() {
  static const auto types = [] {
    std::unordered_map<std::string, DType> named{{"tensor(float)", DType::f32}, {"tensor(double)", DType::f64}};
    for (int code = 1; type_name(DType{code}) != "unknown"; ++code)
      named["tensor(" + type_name(DType{code}) + ")"] = DType{code};
    return named;
  }();
  return types;
}

std::vector<Signature::Parameter> parameters(const std::vector<onnx::OpSchema::FormalParameter>& formals) {
  std::vector<Signature::Parameter> result;
  for (const auto& formal : formals) {
    // A type written out, such as "tensor(int64)", ties nothing together.
    const bool free = !formal.GetIsHomogeneous() || formal.GetTypeStr().contains('(');
    result.push_back({free ? "" : formal.GetTypeStr()});
    for (const auto* name : formal.GetTypes()) {
      if (tensor_types().contains(*name)) result.back().allowed.push_back(tensor_types().at(*name));
    }
  }
  return result;
}

}  // namespace

std::optional<Signature> find_signature(const std::string& op, int opset) {
  const auto* schema = onnx::OpSchemaRegistry::Schema(op, opset);
  if (schema == nullptr) return {};
  return Signature{parameters(schema->inputs()), parameters(schema->outputs()), schema->since_version()};
}

}  // namespace tare
