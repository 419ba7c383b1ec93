#include <algorithm>
#include <array>
#include <set>

#include "base/fail.h"
#include "model/io.h"
#include "model/proto.h"

namespace tare {
namespace {

using onnx::AttributeProto;
using onnx::TensorProto;

constexpr size_t page = 4096;  // runtimes map external weights, which needs aligned offsets

size_t padding(size_t bytes) { return (page - bytes % page) % page; }
bool is_weight(const Tensor& tensor) { return tensor.bytes() > small_constant_bytes; }

void write_tensor(const Tensor& tensor, TensorProto& proto, bool with_data = true) {
  proto.set_data_type(static_cast<int>(tensor.type));
  proto.mutable_dims()->Assign(tensor.shape.begin(), tensor.shape.end());
  if (with_data) proto.set_raw_data(tensor.values<char>().data(), tensor.bytes());
}

void write_value(const Value& value, onnx::ValueInfoProto& info) {
  std::ignore = info.ParseFromString(value.rest);
  info.set_name(value.name);
  if (value.type == DType::unknown) return;
  auto& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(value.type));
  if (!value.shape) return;
  auto& shape = *tensor.mutable_shape();
  for (size_t i = 0; i < value.shape->size(); ++i) {
    auto& dim = *shape.add_dim();
    if ((*value.shape)[i] >= 0) {
      dim.set_dim_value((*value.shape)[i]);
    } else if (i < value.dimension_names.size() && !value.dimension_names[i].empty()) {
      dim.set_dim_param(value.dimension_names[i]);
    }
  }
}

void write_attribute(const Attribute& attribute, AttributeProto& proto) {
  constexpr std::array kinds{AttributeProto::INT,    AttributeProto::FLOAT,    AttributeProto::STRING,
                             AttributeProto::INTS,   AttributeProto::FLOATS,   AttributeProto::STRINGS,
                             AttributeProto::TENSOR, AttributeProto::UNDEFINED};
  proto.set_type(kinds[attribute.index()]);
  std::visit(
      [&]<class T>(const T& value) {
        if constexpr (std::is_same_v<T, int64_t>) proto.set_i(value);
        if constexpr (std::is_same_v<T, float>) proto.set_f(value);
        if constexpr (std::is_same_v<T, std::string>) proto.set_s(value);
        if constexpr (std::is_same_v<T, Ints>) proto.mutable_ints()->Assign(value.begin(), value.end());
        if constexpr (std::is_same_v<T, std::vector<float>>) proto.mutable_floats()->Assign(value.begin(), value.end());
        if constexpr (std::is_same_v<T, Names>) proto.mutable_strings()->Assign(value.begin(), value.end());
        if constexpr (std::is_same_v<T, Tensor>) write_tensor(value, *proto.mutable_t());
        if constexpr (std::is_same_v<T, Opaque>) std::ignore = proto.ParseFromString(value.bytes);
      },
      attribute);
}

struct Writer {
  using Path = std::vector<onnx::GraphProto*>;

  const Model& model;
  Path path;                                    // from the main graph to the one being written
  std::unordered_map<std::string, Path> homes;  // for each constant, the path that all its readers share
  std::set<std::string> domains;

  void read(const std::string& name) {
    if (!model.constants.contains(name)) return;
    Path& home = homes.try_emplace(name, path).first->second;
    home.erase(std::ranges::mismatch(home, path).in1, home.end());
  }

  void node(const Node& node, onnx::NodeProto& proto) {
    proto.set_op_type(node.op);
    proto.set_name(node.name);
    if (!node.domain.empty()) proto.set_domain(*domains.insert(node.domain).first);
    proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
    proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
    for (const std::string& name : node.inputs) read(name);
    for (const auto& [key, value] : node.attributes) {
      AttributeProto& entry = *proto.add_attribute();
      entry.set_name(key);
      write_attribute(value, entry);
    }
    for (const Graph& body : node.bodies) {
      AttributeProto& entry = *proto.add_attribute();
      entry.set_name(body.role);
      entry.set_type(AttributeProto::GRAPH);
      graph(body, *entry.mutable_g());
    }
  }

  void graph(const Graph& graph, onnx::GraphProto& proto) {
    path.push_back(&proto);
    proto.set_name(graph.name.empty() ? "graph" : graph.name);
    for (const Value& input : graph.inputs) write_value(input, *proto.add_input());
    for (const Node& entry : graph.nodes) {
      node(entry, *proto.add_node());
      for (const Value& value : entry.domain.empty() ? std::span<const Value>{} : model.declared) {
        if (std::ranges::contains(entry.outputs, value.name)) write_value(value, *proto.add_value_info());
      }
    }
    for (const Value& output : graph.outputs) {
      write_value(output, *proto.add_output());
      read(output.name);
    }
    path.pop_back();
  }
};

void refer(TensorProto& proto, const std::string& file, size_t offset, size_t length) {
  proto.set_data_location(TensorProto::EXTERNAL);
  for (const auto& [key, value] :
       {std::pair{"location", file}, {"offset", std::to_string(offset)}, {"length", std::to_string(length)}}) {
    auto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  }
}

int least_ir_version(int opset) {
  return opset >= 25 ? 13 : opset >= 24 ? 12 : opset >= 23 ? 11 : opset >= 21 ? 10 : opset >= 19 ? 9 : 8;
}

}  // namespace

onnx::ModelProto to_proto(const Model& model, Weights weights, const std::string& data_file) {
  onnx::ModelProto proto;
  std::ignore = proto.ParseFromString(model.header);
  // Exporters stamp their library's newest version, which older runtimes refuse for no reason.
  proto.set_ir_version(least_ir_version(model.opset));
  Writer writer{model};
  writer.graph(model.graph, *proto.mutable_graph());
  size_t offset = 0;
  for (const auto& [name, tensor] : model.constants) {
    const bool inside = weights == Weights::inside || !is_weight(tensor);
    if (!inside && weights == Weights::as_inputs) {
      write_value({name, tensor.type, tensor.shape}, *proto.mutable_graph()->add_input());
      continue;
    }
    const auto home = writer.homes.find(name);
    TensorProto& entry =
        *(inside && home != writer.homes.end() ? home->second.back() : proto.mutable_graph())->add_initializer();
    entry.set_name(name);
    write_tensor(tensor, entry, inside);
    if (inside) continue;
    refer(entry, data_file, offset, tensor.bytes());
    offset += tensor.bytes() + padding(tensor.bytes());
  }
  proto.add_opset_import()->set_version(model.opset);
  for (const std::string& domain : writer.domains) {
    auto& entry = *proto.add_opset_import();
    entry.set_domain(domain);
    entry.set_version(model.other_opsets.contains(domain) ? model.other_opsets.at(domain) : 1);
  }
  for (const auto& [key, value] : model.metadata) {
    auto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  return proto;
}

size_t stage_model(const Model& model, const Staging& staging) {
  static constexpr std::array<char, page> zeros{};
  constexpr size_t most_inside = size_t{1900} << 20;
  std::vector<std::string_view> parts;
  size_t weight_bytes = 0;
  for (const auto& [name, tensor] : model.constants) {
    if (!is_weight(tensor)) continue;
    parts.emplace_back(tensor.values<char>());
    parts.emplace_back(zeros.data(), padding(tensor.bytes()));
    weight_bytes += tensor.bytes();
  }
  const bool external = weight_bytes > most_inside;
  if (external) {
    check_output(fs::path(staging.target()) += ".data", std::vector<fs::path>(model.files.begin(), model.files.end()));
    staging.write(parts, ".data");
  }
  const std::string bytes =
      to_proto(model, external ? Weights::external : Weights::inside, staging.path().filename() += ".data")
          .SerializeAsString();
  staging.write(std::array{std::string_view(bytes)});
  return bytes.size() + (external ? weight_bytes : 0);
}

size_t save_model(const Model& model, const fs::path& path) {
  const Staging staging(path);
  const size_t bytes = stage_model(model, staging);
  staging.commit();
  return bytes;
}

std::string serialize_without_weights(const Model& model) {
  return to_proto(model, Weights::external, "weights").SerializeAsString();
}

}  // namespace tare
