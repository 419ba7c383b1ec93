#include "target/fix.h"

#include <algorithm>
#include <cmath>
#include <expected>
#include <ranges>

#include "base/fail.h"
#include "model/fold.h"
#include "model/pattern.h"
#include "run/session.h"
#include "target/mend.h"
#include "target/rule.h"

namespace tare {
namespace {

// Every output for every sample, or why the model cannot run.
using Outputs = std::expected<std::vector<Tensor>, std::string>;

// A mend may change the type of an input.
Outputs run_all(const Model& model, const std::vector<Sample>& samples, const Runtime& runtime) {
  try {
    const Session session(model, runtime, Kernels::unoptimized);
    std::vector<Tensor> outputs;
    for (Sample sample : samples) {
      for (const Value& input : model.graph.inputs) {
        if (sample.contains(input.name)) sample[input.name] = cast(sample[input.name], input.type);
      }
      outputs.append_range(session.run(sample));
    }
    return outputs;
  } catch (const Error& problem) {
    const std::string text = problem.what();
    return std::unexpected(text.substr(0, text.find('\n')));
  }
}

Change difference(const std::vector<Tensor>& before, const std::vector<Tensor>& after) {
  constexpr double rounding_db = 100;  // float32 arithmetic in another order stays above this
  Change change{.sqnr_db = INFINITY};
  for (const auto& [old_output, new_output] : std::views::zip(before, after)) {
    if (old_output.shape != new_output.shape) return {false, INFINITY, -INFINITY};
    if (old_output.type == DType::unknown) continue;
    double signal = 0, noise = 0;
    for (const auto [a, b] : std::views::zip(to_vector<double>(old_output), to_vector<double>(new_output))) {
      if (std::isfinite(a)) signal += a * a;
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      const double gap = std::isfinite(a - b) ? std::abs(a - b) : INFINITY;
      noise += gap * gap;
      change.largest = std::max(change.largest, gap);
    }
    if (noise > 0) change.sqnr_db = std::min(change.sqnr_db, 10 * std::log10(signal / noise));
  }
  change.same = change.sqnr_db >= rounding_db;
  return change;
}

Names subjects(const Rule& rule, const Facts& facts) {
  return apply_rule(rule, facts) | std::views::transform(&Finding::node) | std::ranges::to<Names>();
}

struct Fixer {
  Platform platform;
  const std::vector<Sample>& samples;
  const Runtime& runtime;
  Model model;
  Outputs reference = std::unexpected("");
  Outputs outputs = run_all(model, samples, runtime);
  std::vector<Fix> fixes;

  Model mended(const Rule& rule, const Facts& facts, const Names& names) const {
    Model next = model;
    Mender mender{next, facts, runtime};
    if (const auto* mend = std::get_if<NodeMend>(&rule.mend)) mender.each(names, *mend);
    if (const auto* mend = std::get_if<ModelMend>(&rule.mend)) (*mend)(mender, names);
    tidy(next);
    drop_identities(next);
    return next;
  }

  bool accept(Model next, Fix fix) {
    Outputs after = run_all(next, samples, runtime);
    fix.applied = after || !outputs;
    if (!after) {
      fix.problem = after.error();
    } else if (outputs) {
      fix.change = difference(*outputs, *after);
    } else {
      // This mend made the model run, so its result also judges the unverified ones before it.
      for (Fix& earlier : fixes) judge(earlier, *after);
      judge(fix, *after);
    }
    fixes.push_back(fix);
    if (!fix.applied) return false;
    model = std::move(next);
    outputs = std::move(after);
    return true;
  }

  void judge(Fix& fix, const std::vector<Tensor>& after) const {
    if (!fix.applied) return;
    fix.against_reference = reference.has_value();
    fix.problem = reference ? "" : "the original cannot run, though the mended model does. Give --reference to compare";
    if (reference) fix.change = difference(*reference, after);
  }

  // Whether the model changed. A mend may clear the way for an earlier rule's, or call for it.
  bool attempt(const Rule& rule, const Facts& facts, const Names& before) {
    Fix fix{.code = std::string(rule.code)};
    try {
      Model next = mended(rule, facts, before);
      const Names after = subjects(rule, Facts(next, platform));
      fix.nodes = before;
      std::erase_if(fix.nodes, [&](const std::string& name) { return std::ranges::contains(after, name); });
      return !fix.nodes.empty() && accept(std::move(next), fix);
    } catch (const Error& problem) {
      fixes.push_back({.code = fix.code, .nodes = before, .problem = problem.what(), .applied = false});
      return false;
    }
  }

  void mend_all() {
    const std::vector<Rule> rules = all_rules();
    std::set<std::pair<size_t, Names>> tried;
    for (bool changed = true; changed;) {
      changed = false;
      const Model current = model;
      const Facts facts(current, platform);
      for (size_t i = 0; i < rules.size() && !changed; ++i) {
        if (std::holds_alternative<std::monostate>(rules[i].mend)) continue;
        const Names names = subjects(rules[i], facts);
        if (names.empty() || !tried.emplace(i, names).second) continue;
        if (runtime.progress) runtime.progress("mending", i, rules.size());
        changed = attempt(rules[i], facts, names);
      }
    }
  }

  void take_off_pairs(const Names& patterns) {
    const Names nodes = match_nodes(model.graph, patterns) | std::ranges::to<Names>();
    Model next = mended({.mend = keep_float}, Facts(model, platform), nodes);
    if (quantized_reads(next) == quantized_reads(model)) {
      fail("no node that --keep-float matches has Q/DQ on it (the first is '{}'). Name a quantized layer.", nodes[0]);
    }
    accept(std::move(next), {.code = "keep-float", .nodes = nodes});
  }

  size_t quantized_reads(const Model& subject) const {
    const Facts facts(subject, platform);
    size_t count = 0;
    for_each_node(subject.graph, [&](const Node& node) {
      count += is_dq(&node) ? 1 : 0;
      if (moves_data(node)) return;
      for (size_t i = 0; i < node.inputs.size(); ++i) count += facts.dequantizer(node, i) != nullptr ? 1 : 0;
    });
    return count;
  }
};

}  // namespace

Mended fix_model(Model model, const Platform& platform, const Names& keep_float, const std::vector<Sample>& samples,
                 const Model* reference, const Runtime& runtime) {
  Fixer fixer{platform, samples, runtime, std::move(model)};
  if (reference != nullptr) {
    fixer.reference = run_all(*reference, samples, runtime);
    if (!fixer.reference)
      fail("{}: {}. Give a reference that runs on the model's inputs.", reference->files.at(0),
           fixer.reference.error());
  }
  const Outputs original = fixer.outputs ? fixer.outputs : fixer.reference;
  // First, so that these layers get their values before any other mend has rounded them again.
  if (!keep_float.empty()) fixer.take_off_pairs(keep_float);
  fixer.mend_all();
  Mended result{std::move(fixer.model), std::move(fixer.fixes)};
  if (original && fixer.outputs) result.total = difference(*original, *fixer.outputs);
  return result;
}

}  // namespace tare
