#include <onnx/defs/schema.h>

#include "target/facts.h"

namespace tare {
namespace {

std::vector<Signature::Parameter> parameters(const std::vector<onnx::OpSchema::FormalParameter>& formals) {
  std::vector<Signature::Parameter> result;
  for (const auto& formal : formals) {
    // A type written out, such as "tensor(int64)", ties nothing together.
    const bool free = !formal.GetIsHomogeneous() || formal.GetTypeStr().contains('(');
    result.push_back({free ? "" : formal.GetTypeStr()});
    for (const auto* name : formal.GetTypes()) {
      const auto& type = onnx::Utils::DataTypeUtils::ToTypeProto(name);
      if (type.has_tensor_type()) result.back().allowed.push_back(static_cast<DType>(type.tensor_type().elem_type()));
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
