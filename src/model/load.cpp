#include <onnx/inliner/inliner.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <fstream>

#include "base/fail.h"
#include "model/io.h"
#include "model/proto.h"

namespace tare {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

constexpr int most_nesting = 16;  // each level doubles ONNX Runtime's time to load a model

Tensor from_bytes(DType type, Shape shape, std::string bytes) {
  // Short strings live inside the object, where they need not be aligned for the elements.
  bytes.reserve(sizeof(std::string));
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  return {type, std::move(shape), {owner, owner->data()}};
}

// ONNX keeps narrow types in wider lists; the low bytes of each entry are the value.
template <class List>
std::string pack(const List& list, size_t width) {
  std::string bytes(list.size() * width, '\0');
  for (int i = 0; i < list.size(); ++i) std::memcpy(&bytes[i * width], &list[i], width);
  return bytes;
}

std::string external_bytes(const TensorProto& proto, size_t size, const fs::path& model, Names& files) {
  fs::path location;
  size_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    const std::string& text = entry.value();
    if (entry.key() == "location") location = fs::path(text).lexically_normal();
    if (entry.key() == "offset" && std::from_chars(text.data(), text.data() + text.size(), offset).ec != std::errc{})
      fail("tensor '{}' has the offset '{}' in its external data. Export it again.", proto.name(), text);
  }
  const fs::path path = model.parent_path() / location;
  // Model caches link the model and its data into one store, so the folder that the model really lies in counts too.
  const auto within = [&](const fs::path& folder) {
    const fs::path rest = fs::weakly_canonical(fs::absolute(path)).lexically_relative(fs::weakly_canonical(folder));
    return !rest.empty() && *rest.begin() != "..";
  };
  if (!within(fs::absolute(model).parent_path()) && !within(fs::weakly_canonical(fs::absolute(model)).parent_path())) {
    fail("external data '{}' lies outside the model's folder. Move it beside the model.", location.string());
  }
  std::error_code problem;
  const size_t available = fs::file_size(path, problem);
  if (problem) fail("external data {} is missing. Keep it beside the model.", path.string());
  if (offset > available || size > available - offset)
    fail("external data {} is truncated. Copy it again.", path.string());
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).seekg(offset).read(bytes.data(), size)) {
    fail("external data {} cannot be read. Check its permissions.", path.string());
  }
  if (!std::ranges::contains(files, path.string())) files.push_back(path);
  return bytes;
}

Tensor to_tensor(TensorProto& proto, const fs::path& model, Names& files) {
  const auto type = static_cast<DType>(proto.data_type());
  const Shape shape(proto.dims().begin(), proto.dims().end());
  double elements = 1;
  for (const int64_t size : shape) elements *= size < 0 ? 1e30 : static_cast<double>(std::max<int64_t>(size, 1));
  if (elements > 1e15 || byte_count(type, 8) == 0) {
    fail("tensor '{}' has an unusable type or shape ({} {}). Export it again.", proto.name(), type_name(type),
         shape_text(shape));
  }
  const size_t size = byte_count(type, element_count(shape)), width = byte_count(type, 1);
  std::string bytes = proto.data_location() == TensorProto::EXTERNAL ? external_bytes(proto, size, model, files)
                      : proto.has_raw_data()                         ? std::move(*proto.mutable_raw_data())
                      : proto.float_data_size() > 0                  ? pack(proto.float_data(), 4)
                      : proto.double_data_size() > 0                 ? pack(proto.double_data(), 8)
                      : proto.int64_data_size() > 0                  ? pack(proto.int64_data(), 8)
                      : proto.uint64_data_size() > 0 ? pack(proto.uint64_data(), std::min<size_t>(width, 8))
                                                     : pack(proto.int32_data(), std::min<size_t>(width, 4));
  if (bytes.size() != size) {
    fail("tensor '{}' holds {} bytes where its shape needs {}. Export it again.", proto.name(), bytes.size(), size);
  }
  return from_bytes(type, shape, std::move(bytes));
}

// The value of a Constant node, unless it is text or sparse.
std::optional<Tensor> constant_value(const Node& node) {
  if (!node.is("Constant") || node.attributes.size() != 1 || node.outputs.size() != 1) return {};
  return std::visit(
      []<class T>(const T& value) -> std::optional<Tensor> {
        if constexpr (std::is_same_v<T, Tensor>) return value;
        if constexpr (std::is_arithmetic_v<T>) return make_tensor<T>({}, {value});
        if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, std::vector<float>>) {
          return make_tensor({std::ssize(value)}, value);
        }
        return {};
      },
      node.attributes.begin()->second);
}

struct Reader {
  // From a name in the file to its unique name. Sibling bodies may use one name for different tensors.
  using Scope = std::unordered_map<std::string, std::string>;

  Model& model;
  fs::path path;
  std::unordered_set<std::string> tensors, nodes;
  std::vector<Scope> scopes;

  static std::string unique(std::unordered_set<std::string>& taken, const std::string& wish) {
    std::string name = wish;
    for (size_t n = taken.size(); !taken.insert(name).second; ++n) name = fmt::format("{}_{}", wish, n);
    return name;
  }

  void define(const std::string& name) {
    if (!name.empty() && !scopes.back().contains(name)) scopes.back()[name] = unique(tensors, name);
  }

  std::string resolve(const std::string& name) const {
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    if (!name.empty()) fail("tensor '{}' is read, but nothing produces it. Export the model again.", name);
    return name;
  }

  Value value(const onnx::ValueInfoProto& info) const {
    Value result = to_value(info);
    result.name = resolve(result.name);
    return result;
  }

  Attribute attribute(AttributeProto& proto) {
    switch (proto.type()) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::FLOAT:
        return proto.f();
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::INTS:
        return Ints(proto.ints().begin(), proto.ints().end());
      case AttributeProto::FLOATS:
        return std::vector<float>(proto.floats().begin(), proto.floats().end());
      case AttributeProto::STRINGS:
        return Names(proto.strings().begin(), proto.strings().end());
      default:
        break;
    }
    if (proto.has_t() && proto.t().data_type() != TensorProto::STRING) {
      return to_tensor(*proto.mutable_t(), path, model.files);
    }
    return Opaque{proto.SerializeAsString()};
  }

  Node node(onnx::NodeProto& proto) {
    Node result{.op = proto.op_type(), .domain = proto.domain() == "ai.onnx" ? "" : proto.domain()};
    for (const std::string& name : proto.input()) result.inputs.push_back(resolve(name));
    for (const std::string& name : proto.output()) result.outputs.push_back(resolve(name));
    if (result.outputs.empty()) fail("node '{}' has no result. Export the model again.", proto.name());
    result.name = unique(nodes, proto.name().empty() ? result.op + "_" + result.outputs[0] : proto.name());
    for (AttributeProto& entry : *proto.mutable_attribute()) {
      if (entry.has_g()) {
        result.bodies.push_back(graph(*entry.mutable_g()));
        result.bodies.back().role = entry.name();
      } else {
        result.attributes[entry.name()] = attribute(entry);
      }
    }
    return result;
  }

  // Text has no place in a Tensor, so such an initializer becomes a Constant node.
  static void text_to_node(const TensorProto& tensor, onnx::NodeProto& node) {
    node.set_op_type("Constant");
    node.add_output(tensor.name());
    AttributeProto& entry = *node.add_attribute();
    entry.set_name("value");
    entry.set_type(AttributeProto::TENSOR);
    *entry.mutable_t() = tensor;
  }

  Graph graph(onnx::GraphProto& proto) {
    if (proto.sparse_initializer_size() > 0) fail("it has sparse initializers. Export it with dense weights.");
    Graph result{.name = proto.name()};
    scopes.emplace_back();
    for (TensorProto& tensor : *proto.mutable_initializer()) {
      define(tensor.name());
      if (tensor.data_type() == TensorProto::STRING) {
        text_to_node(tensor, *proto.add_node());
      } else {
        model.constants[resolve(tensor.name())] = to_tensor(tensor, path, model.files);
      }
    }
    for (const auto& input : proto.input()) {
      if (scopes.back().contains(input.name())) continue;  // a weight that is also listed as an input
      define(input.name());
      result.inputs.push_back(value(input));
    }
    std::unordered_set<std::string> custom;
    for (const auto& entry : proto.node()) {
      for (const std::string& name : entry.output()) define(name);
      if (!entry.domain().empty()) custom.insert(entry.output().begin(), entry.output().end());
    }
    for (auto& entry : *proto.mutable_node()) {
      Node next = node(entry);
      if (auto constant = constant_value(next)) {
        model.constants[next.outputs[0]] = std::move(*constant);
      } else {
        result.nodes.push_back(std::move(next));
      }
    }
    for (const auto& output : proto.output()) result.outputs.push_back(value(output));
    for (const auto& info : proto.value_info()) {
      if (custom.contains(info.name())) model.declared.push_back(value(info));
    }
    scopes.pop_back();
    return result;
  }
};

int nesting(const onnx::GraphProto& graph) {
  int depth = 0;
  for (const auto& node : graph.node()) {
    for (const auto& entry : node.attribute()) depth = entry.has_g() ? std::max(depth, 1 + nesting(entry.g())) : depth;
  }
  return depth;
}

Model to_model(onnx::ModelProto& proto, const fs::path& path) {
  if (proto.functions_size() > 0) onnx::inliner::InlineLocalFunctions(proto, /*convert_version=*/true);
  Model model{.files = {path}};
  for (const auto& entry : proto.opset_import()) {
    const bool own = entry.domain().empty() || entry.domain() == "ai.onnx";
    (own ? model.opset : model.other_opsets[entry.domain()]) = static_cast<int>(entry.version());
  }
  for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
  model.graph = Reader{model, path}.graph(*proto.mutable_graph());
  sort_nodes(model.graph);
  onnx::GraphProto rest;
  if (proto.graph().has_doc_string()) rest.set_doc_string(proto.graph().doc_string());
  *rest.mutable_metadata_props() = proto.graph().metadata_props();
  *proto.mutable_graph() = std::move(rest);
  proto.clear_opset_import();
  proto.clear_metadata_props();
  model.header = proto.SerializeAsString();
  return model;
}

}  // namespace

Value to_value(onnx::ValueInfoProto info) {
  Value value{.name = info.name()};
  if (info.type().has_tensor_type()) {
    const auto& tensor = info.type().tensor_type();
    value.type = static_cast<DType>(tensor.elem_type());
    if (tensor.has_shape()) value.shape.emplace();
    for (const auto& dim : tensor.shape().dim()) {
      value.shape->push_back(dim.has_dim_value() ? std::max<int64_t>(dim.dim_value(), -1) : -1);
      value.dimension_names.push_back(dim.dim_param());
    }
    info.clear_type();
  }
  info.clear_name();
  value.rest = info.SerializeAsString();
  return value;
}

Model parse_model(std::string bytes, const fs::path& name) {
  onnx::ModelProto proto;
  const bool parsed = proto.ParseFromString(bytes);
  // Protobuf gives up at about 30 levels. What it read until then shows why.
  if (nesting(proto.graph()) > most_nesting)
    fail("{}: If, Loop and Scan are nested past the limit of {} levels. Flatten them.", name.string(), most_nesting);
  if (!parsed || proto.graph().output_size() == 0 || proto.opset_import_size() == 0) {
    fail("{}: not an ONNX model, or truncated. Export or download it again.", name.string());
  }
  std::string().swap(bytes);
  try {
    return to_model(proto, name);
  } catch (const std::exception& problem) {
    fail("{}: {}", name.string(), problem.what());
  }
}

Model load_model(const ModelSource& source) {
  return parse_model(source.bytes ? *source.bytes : read_file(source.path), source.path);
}

std::pair<std::string, Tensor> parse_tensor(const std::string& bytes, const fs::path& name) {
  TensorProto proto;
  if (!proto.ParseFromString(bytes) || !proto.has_data_type()) {
    fail("{}: not an ONNX tensor, or truncated. Write it again.", name.string());
  }
  try {
    Names files;
    return {proto.name(), to_tensor(proto, name, files)};
  } catch (const Error& problem) {
    fail("{}: {}", name.string(), problem.what());
  }
}

}  // namespace tare
