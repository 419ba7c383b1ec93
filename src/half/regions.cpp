#include "half/regions.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "half/limits.h"
#include "model/layer.h"
#include "run/simulate.h"

namespace tare {
namespace {

constexpr float headroom = 4;             // the survey saw only a few samples
constexpr float coarse_output = 256;      // from here on FP16's steps are a quarter of a pixel or more
constexpr int64_t long_reduction = 2048;  // FP16 cannot count further
constexpr size_t largest_gap = 8;         // nodes

bool moves_values(const Node& node) {
  return (only_selects(node) && !node.is("MaxPool")) || node.is_any({"Cast", "ConstantOfShape"});
}

bool is_arithmetic(const Node& node) {
  return node.is_any({"Add",  "Sub",        "Mul", "Div",   "Neg",    "Abs",       "Sum",  "Pow",
                      "Sqrt", "Reciprocal", "Exp", "Log",   "Mod",    "Floor",     "Ceil", "Round",
                      "Clip", "Min",        "Max", "Range", "CumSum", "AffineGrid"});
}

class Regions {
 public:
  Regions(const Model& model, const Survey& survey, Fp32Nodes& fp32)
      : model_(model), survey_(survey), types_(model, survey), index_(model.graph), fp32_(fp32) {
    for_each_node(model.graph, [&](const Node& node) {
      if (computes_floats(&node)) nodes_.push_back(&node);
    });
  }

  // The first reason given to a node stands, so the rules run from the most telling to the least.
  void apply_rules() {
    for (const Value& input : model_.graph.inputs) keep_out_of_range(input.name);
    for (const Node* node : nodes_) {
      if (const std::string reason = fp16_obstacle(model_, types_, *node); !reason.empty()) keep(node, reason);
      for (const std::string& name : node->outputs) keep_out_of_range(name);
      if (!survey_.contains(node->outputs[0]) && !node->outputs[0].empty())
        keep(node, "no sample reached it, so its range is unknown");
    }
    for (const Node* node : nodes_) {
      keep_coordinates(*node);
      keep_reduction(*node);
      keep_epsilon(*node);
    }
    for (const Value& output : model_.graph.outputs) {
      if (peak(output.name) < coarse_output) continue;
      keep_computation(output.name, fmt::format("it decodes the output '{}', which reaches {:g}, where FP16 is coarse",
                                                output.name, peak(output.name)));
    }
  }

  void close_gaps() {
    std::unordered_set<const Node*> visited;
    for (const Node* start : nodes_) {
      if (fp32_.contains(start->name) || !visited.insert(start).second) continue;
      std::vector<const Node*> group{start};
      bool borders_fp32 = false;
      for (size_t i = 0; i < group.size(); ++i) {
        for (const Node* next : neighbours(*group[i])) {
          borders_fp32 |= fp32_.contains(next->name);
          if (!fp32_.contains(next->name) && visited.insert(next).second) group.push_back(next);
        }
      }
      const auto is_heavy = [](const Node* node) { return is_layer(*node) || node->is_any({"LSTM", "GRU", "Einsum"}); };
      if (!borders_fp32 || group.size() > largest_gap || std::ranges::any_of(group, is_heavy)) continue;
      for (const Node* node : group) keep(node, "it lies between FP32 nodes, and Casts would cost more than it saves");
    }
  }

  // ONNX Runtime fuses a spelled-out layer norm together with a Cast before it, and then refuses its own result if
  // the gain is FP32. So such a region starts one node earlier.
  void shield_norms() {
    const auto kept_reader = [&](const Node* node, std::string_view op) -> const Node* {
      for (const Index::Use& use : index_.readers(node == nullptr ? "" : node->outputs[0])) {
        if (use.node->is(op) && fp32_.contains(use.node->name)) return use.node;
      }
      return nullptr;
    };
    for (const Node* node : nodes_) {
      if (!node->is("ReduceMean") || !fp32_.contains(node->name)) continue;
      if (kept_reader(kept_reader(kept_reader(node, "Sub"), "Div"), "Mul") != nullptr)
        keep(index_.producer(node->inputs[0]), "it feeds a norm that is FP32 throughout");
    }
  }

 private:
  bool computes_floats(const Node* node) const {
    return node != nullptr && types_.touches_fp32(*node) && !node->is_any({"Shape", "Size"});
  }
  bool is_activation(const std::string& name) const { return types_.is_fp32(name) && !model_.constants.contains(name); }

  float peak(const std::string& tensor) const {
    const auto seen = survey_.find(tensor);
    return seen == survey_.end() || !is_activation(tensor) ? 0 : seen->second.peak;
  }

  std::vector<const Node*> neighbours(const Node& node) const {
    std::vector<const Node*> found;
    for (const std::string& name : node.inputs) found.push_back(is_activation(name) ? index_.producer(name) : nullptr);
    for (const std::string& name : node.outputs) {
      for (const Index::Use& use : index_.readers(name)) found.push_back(is_activation(name) ? use.node : nullptr);
    }
    std::erase_if(found, [&](const Node* other) { return !computes_floats(other); });
    return found;
  }

  void keep(const Node* node, const std::string& reason) {
    if (computes_floats(node)) fp32_.try_emplace(node->name, reason);
  }

  void keep_out_of_range(const std::string& tensor) {
    const float size = peak(tensor);
    if (size == 0 || (size * headroom <= largest_fp16 && size >= smallest_normal_fp16 * headroom)) return;
    // Within a region, the first tensor that fails is the one to name.
    const Node* writer = index_.producer(tensor);
    const char* verdict = size > largest_fp16 ? "beyond FP16's 65504"
                          : size > 1          ? "too near FP16's 65504"
                                              : "too small for FP16";
    const std::string reason = writer != nullptr && fp32_.contains(writer->name) && out_of_range_.contains(writer)
                                   ? fp32_.at(writer->name)
                                   : fmt::format("'{}' reaches {:g}, {}", tensor, size, verdict);
    keep(writer, reason);
    for (const Index::Use& use : index_.readers(tensor)) {
      keep(use.node, reason);
      out_of_range_.insert(use.node);
    }
  }

  // A tiny addend is lost without harm, unless it guards a root or a division.
  void keep_epsilon(const Node& node) {
    const auto needs_guard = [](const Index::Use& use) {
      return use.node->is_any({"Sqrt", "Reciprocal", "Log", "Pow"}) || (use.node->is("Div") && use.input == 1);
    };
    if (!node.is_any({"Add", "Max", "Clip"}) || std::ranges::none_of(index_.readers(node.outputs[0]), needs_guard))
      return;
    for (const std::string& name : node.inputs) {
      const Tensor* value = types_.is_fp32(name) ? model_.constant(name) : nullptr;
      const float epsilon = value != nullptr && value->size() == 1 ? value->values()[0] : 0;
      if (epsilon <= 0 || epsilon >= smallest_normal_fp16) continue;
      const auto reason = fmt::format("the epsilon '{}' is {:g}, which FP16 blurs or makes 0", name, epsilon);
      keep(&node, reason);
      keep_until_applied(node, reason);
    }
  }

  // Follows a statistic through the steps that finish it, up to and with the node that applies it to other values.
  void keep_until_applied(const Node& node, const std::string& reason) {
    for (const Index::Use& use : index_.readers(node.outputs[0])) {
      const Node& reader = *use.node;
      if (!is_arithmetic(reader) && !reader.is_any({"Expand", "Unsqueeze", "Reshape"})) continue;
      keep(&reader, reason);
      const auto operands = std::ranges::count_if(reader.inputs, [&](const auto& name) { return is_activation(name); });
      const bool applies = operands > 1 || reader.is("Log");
      if (!applies && types_.is_fp32(reader.outputs[0])) keep_until_applied(reader, reason);
    }
  }

  // All the arithmetic that leads to a tensor, back to the layers or activations that feed it.
  void keep_computation(const std::string& result, const std::string& reason) {
    for (Names open{result}; !open.empty();) {
      const std::string tensor = std::move(open.back());
      open.pop_back();
      const Node* writer = is_activation(tensor) ? index_.producer(tensor) : nullptr;
      if (writer == nullptr || !(is_arithmetic(*writer) || moves_values(*writer))) continue;
      if (!traced_.insert(tensor).second) continue;
      keep(writer, reason);
      open.append_range(writer->inputs);
      // The difference of two positions is no better than they are.
      for (const Index::Use& use : index_.readers(tensor)) {
        if (use.node->is("Sub")) keep(use.node, reason);
      }
    }
  }

  void keep_coordinates(const Node& node) {
    const DType result = types_.of(node.outputs[0]);
    const bool makes_index = node.is("Cast") && (result == DType::i32 || result == DType::i64);
    const bool samples = node.is_any({"GridSample", "RoiAlign", "Resize"});
    if (!samples && !makes_index && !node.is_any({"Range", "Sin", "Cos", "Tan", "Floor", "Ceil", "Round"})) return;
    for (const std::string& name : node.inputs | std::views::drop(samples ? 1 : 0)) {
      if (!types_.is_fp32(name)) continue;
      const auto reason =
          fmt::format("'{}' holds positions for {}, which need more than FP16's 11 bits", name, node.op);
      if (!node.is("Resize")) keep(&node, reason);  // Resize alone takes them in a type of their own
      keep_computation(name, reason);
    }
    if (node.is("Range") && result == DType::f32)
      keep_until_applied(node,
                         fmt::format("'{}' counts positions, which need more than FP16's 11 bits", node.outputs[0]));
  }

  bool is_square(const Node* node) const {
    return node != nullptr && (node->is("Pow") || (node->is("Mul") && node->inputs[0] == node->inputs[1]));
  }

  int64_t reduced_length(const Node& node) const {
    const Shape *from = shape_of(model_, survey_, node.inputs[0]), *to = shape_of(model_, survey_, node.outputs[0]);
    if (from == nullptr || to == nullptr) return 0;
    return element_count(*from) / std::max<int64_t>(element_count(*to), 1);
  }

  void keep_reduction(const Node& node) {
    const bool sums = node.is_any({"ReduceSum", "ReduceMean", "ReduceL1", "ReduceLogSum"});
    const Node* square = sums && is_square(index_.producer(node.inputs[0])) ? index_.producer(node.inputs[0]) : nullptr;
    if (square != nullptr || node.is_any({"ReduceL2", "ReduceSumSquare", "LpNormalization"})) {
      const auto reason = fmt::format("it is part of a norm, and '{}' sums squares", node.outputs[0]);
      keep(&node, reason);
      if (square != nullptr) keep_square(*square, reason);
      if (!node.is("LpNormalization")) keep_until_applied(node, reason);
    } else if (sums && reduced_length(node) > long_reduction) {
      keep(&node, fmt::format("'{}' sums {} values, too many for FP16", node.outputs[0], reduced_length(node)));
    } else if (node.is_any({"CumSum", "ReduceProd", "ReduceLogSumExp"})) {
      keep(&node, fmt::format("{} gathers rounding errors along '{}'", node.op, node.inputs[0]));
    }
  }

  // With the centring before it, x - mean(x), if there is one.
  void keep_square(const Node& square, const std::string& reason) {
    keep(&square, reason);
    const Node* centring = index_.producer(square.inputs[0]);
    const Node* mean = centring != nullptr && centring->is("Sub") ? index_.producer(centring->inputs[1]) : nullptr;
    if (mean == nullptr || !mean->is("ReduceMean")) return;
    keep(mean, reason);
    for (const Index::Use& use : index_.readers(mean->outputs[0])) keep(use.node, reason);
  }

  const Model& model_;
  const Survey& survey_;
  TensorTypes types_;
  Index index_;
  Fp32Nodes& fp32_;
  std::vector<const Node*> nodes_;
  std::unordered_set<const Node*> out_of_range_;  // readers of such a tensor
  std::unordered_set<std::string> traced_;
};

}  // namespace

Fp32Nodes choose_fp32(const Model& model, const Survey& survey) {
  Fp32Nodes fp32;
  Regions regions(model, survey, fp32);
  regions.apply_rules();
  regions.close_gaps();
  regions.shield_norms();
  return fp32;
}

void close_gaps(const Model& model, const Survey& survey, Fp32Nodes& fp32) {
  Regions regions(model, survey, fp32);
  regions.close_gaps();
  regions.shield_norms();
}

}  // namespace tare
