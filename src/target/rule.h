// A rule is data: a test that returns the reason for a finding (or nothing), the words for the user, and a mend.
#pragma once

#include <fmt/format.h>

#include "tare/check.h"
#include "target/facts.h"

namespace tare {

struct Mender;

using Reason = std::string;  // empty: the rule holds
using NodeTest = Reason (*)(const Facts&, const Node&);
using PortTest = Reason (*)(const Facts&, const Value&);  // on each input and output of the model
using ModelTest = Reason (*)(const Facts&);

// A node's mend is called on each node that failed the test; a model's once, with the names of all that failed.
using NodeMend = void (*)(Mender&, Node&);
using ModelMend = void (*)(Mender&, const Names&);

enum class Scope { all, tensorrt, onnxruntime, dla };

struct Rule {
  std::string_view code;
  Scope scope;
  Severity severity;
  Certainty certainty;
  std::variant<NodeTest, PortTest, ModelTest> test;
  std::string_view remedy;
  std::variant<std::monostate, NodeMend, ModelMend> mend;
  // From this TensorRT on an error is only a warning: NVIDIA's rules forbid it, but TensorRT-RTX builds it.
  Version tolerated_from{99};
};

std::span<const Rule> type_rules();
std::span<const Rule> qdq_rules();
std::span<const Rule> operator_rules();
std::span<const Rule> speed_rules();
std::span<const Rule> dla_rules();
// In the order in which they are mended.
std::vector<Rule> all_rules();

std::vector<Finding> apply_rule(const Rule& rule, const Facts& facts);

// The text, if the condition holds. The arguments are evaluated either way.
template <class... Arguments>
Reason reason_if(bool condition, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  return condition ? fmt::format(text, std::forward<Arguments>(arguments)...) : Reason();
}

// Type codes that DType has no name for.
constexpr DType fp8_type{17}, int4_type{22}, fp4_type{23};

// A Q or DQ with a list of scales along one axis.
bool is_per_channel(const Facts& facts, const Node& node);
// The axis that the scales of this weight's DQ should run along, -1 for one scale, or none if it feeds no layer.
std::optional<int> wanted_axis(const Facts& facts, const Node& dq);

}  // namespace tare
