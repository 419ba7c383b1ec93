#include "target/check.h"

#include <algorithm>
#include <utility>

#include "model/layer.h"
#include "target/rule.h"

namespace tare {
namespace {

bool in_scope(Scope scope, const Platform& platform) {
  return scope == Scope::all ||
         (scope == Scope::dla ? platform.dla : (scope == Scope::tensorrt) == platform.is_tensorrt());
}

std::vector<Port> ports(const std::vector<Value>& values) {
  std::vector<Port> result;
  for (const Value& value : values) result.push_back({value.name, value.type, value.shape});
  return result;
}

std::string precision(const Facts& facts, const Node& node) {
  if (!facts.is_quantized_layer(node)) return type_name(facts.type(node, 0));
  const DType stored = facts.stored_type(*facts.dequantizer(node, 0));
  return type_name(stored == DType::u8 ? DType::i8 : stored);
}

std::optional<int64_t> known_multiply_adds(const Facts& facts, const Node& layer) {
  const Shape *left = facts.shape(layer, 0), *right = facts.shape(layer, 1), *result = facts.shape(layer.outputs[0]);
  for (const Shape* shape : {left, right, result}) {
    if (shape == nullptr || shape->empty() || std::ranges::contains(*shape, -1)) return {};
  }
  if (layer.is("Gemm") && result->size() != 2) return {};
  return multiply_adds(layer, *left, *right, *result);
}

}  // namespace

std::vector<Rule> all_rules() {
  std::vector<Rule> rules;
  for (const auto list : {type_rules(), qdq_rules(), operator_rules(), speed_rules(), dla_rules()})
    rules.append_range(list);
  return rules;
}

std::vector<Finding> apply_rule(const Rule& rule, const Facts& facts) {
  if (!in_scope(rule.scope, facts.platform)) return {};
  const Severity severity = facts.platform.version >= rule.tolerated_from ? Severity::warning : rule.severity;
  std::vector<Finding> findings;
  const auto note = [&](const std::string& subject, Reason reason) {
    if (reason.empty()) return;
    findings.push_back({std::string(rule.code), severity, rule.certainty, subject, std::move(reason),
                        std::string(rule.remedy), !std::holds_alternative<std::monostate>(rule.mend)});
  };
  const Graph& graph = facts.model.graph;
  if (const auto* test = std::get_if<ModelTest>(&rule.test)) note("", (*test)(facts));
  if (const auto* test = std::get_if<NodeTest>(&rule.test)) {
    for_each_node(graph, [&](const Node& node) { note(node.name, (*test)(facts, node)); });
  }
  if (const auto* test = std::get_if<PortTest>(&rule.test)) {
    for (const auto* list : {&graph.inputs, &graph.outputs}) {
      for (const Value& port : *list) note(port.name, (*test)(facts, port));
    }
  }
  return findings;
}

std::vector<Finding> check_model(const Model& model, const Platform& platform, const Runtime* runtime) {
  Facts facts(model, platform);
  facts.runtime = runtime;
  std::vector<Finding> findings;
  for (const Rule& rule : all_rules()) findings.append_range(apply_rule(rule, facts));
  // These two pass on another program's first complaint, which a more exact finding makes redundant.
  for (const char* code : {"cpu-load", "invalid"}) {
    const auto is_better = [&](const Finding& other) {
      return other.code != code && other.severity == Severity::error && other.certainty == Certainty::specified;
    };
    if (std::ranges::any_of(findings, is_better))
      std::erase_if(findings, [&](const Finding& finding) { return finding.code == code; });
  }
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  return findings;
}

bool has_errors(const std::vector<Finding>& findings) {
  return std::ranges::contains(findings, Severity::error, &Finding::severity);
}

ModelSummary summarize(const Model& model, const Sample& sample) {
  ModelSummary summary{
      .opset = model.opset, .inputs = ports(model.graph.inputs), .outputs = ports(model.graph.outputs)};
  for (const auto& [name, tensor] : model.constants) summary.weight_bytes += tensor.bytes();
  Model sized = model;
  for (Value& input : sized.graph.inputs) {
    if (sample.contains(input.name)) input.shape = sample.at(input.name).shape;
    if (input.shape && !input.shape->empty() && input.shape->front() < 0) input.shape->front() = 1;
  }
  for (Value& output : sized.graph.outputs) output.shape.reset();
  const Facts facts(sized, {});
  for_each_node(std::as_const(sized.graph), [&](const Node& node) {
    ++summary.operators[node.domain.empty() ? node.op : node.domain + "." + node.op];
    if (!is_layer(node)) return;
    Work& work = summary.work[precision(facts, node)];
    const auto count = known_multiply_adds(facts, node);
    ++work.layers;
    work.multiply_adds += count.value_or(0);
    summary.uncounted_layers += count ? 0 : 1;
  });
  return summary;
}

}  // namespace tare
