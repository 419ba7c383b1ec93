#include "plan/sites.h"

#include <algorithm>
#include <numeric>

namespace tare {
namespace {

// Its result holds only values of its first input.
bool moves_values(const Node& node) {
  if (node.is("Resize")) return node.text("mode", "nearest") == "nearest";
  if (node.is("MaxPool")) return node.outputs.size() == 1;
  return node.is_any(
      {"Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Gather", "DepthToSpace"});
}

bool averages(const Node& node) { return node.is_any({"AveragePool", "GlobalAveragePool"}); }

struct Placer {
  const Model& model;
  const Survey& survey;
  const std::vector<Layer>& layers;
  const Index index{model.graph};
  std::vector<const Node*> nodes;                     // in running order
  std::unordered_map<const Node*, size_t> all, int8;  // layers, with their index
  std::vector<Site> sites;
  std::unordered_map<std::string, size_t> site_of;

  bool is_activation(const std::string& tensor) const {
    const auto seen = survey.find(tensor);
    return seen != survey.end() && seen->second.type == DType::f32 && seen->second.finite &&
           !seen->second.shape.empty() && element_count(seen->second.shape) > 0;
  }

  bool is_int8(std::optional<size_t> layer) const { return layer && int8.contains(layers[*layer].node); }

  Site& site(const std::string& tensor) {
    const auto [entry, added] = site_of.try_emplace(tensor, sites.size());
    if (added) sites.push_back({.tensor = tensor, .tie = sites.size()});
    return sites[entry->second];
  }

  void add_use(const Node* node, size_t input, size_t owner) {
    Site& at = site(node->inputs[input]);
    if (!at.whole) at.uses.push_back({node, input});
    at.owners.push_back(owner);
  }

  void make_whole(const std::string& tensor, std::vector<size_t> owners) {
    Site& at = site(tensor);
    at.whole = true;
    at.uses.assign_range(index.readers(tensor));
    at.owners = std::move(owners);
  }

  // The convolution whose result reaches this tensor through nothing but an activation function.
  std::optional<size_t> convolution_before(const std::string& tensor, int hops = 4) const {
    const Node* node = index.producer(tensor);
    if (node == nullptr || hops == 0) return {};
    if (node->is_any({"Conv", "ConvTranspose"})) return all.at(node);
    if (!node->is_any({"Relu", "LeakyRelu", "PRelu", "Clip", "HardSwish", "Mul", "Div", "Mish", "Elu", "Tanh"}))
      return {};
    const auto first = convolution_before(node->inputs[0], hops - 1);
    return first || !node->is("Mul") ? first : convolution_before(node->inputs[1], hops - 1);
  }

  // The nodes from which an INT8 layer is reached through nodes that pass the test.
  std::unordered_set<const Node*> leading_to_int8(const std::function<bool(const Node&)>& passes) const {
    std::unordered_set<const Node*> found;
    for (const Node* node : nodes | std::views::reverse) {
      for (const std::string& output : node->outputs) {
        for (const Index::Use& use : index.readers(output)) {
          if (int8.contains(use.node) || (found.contains(use.node) && passes(*use.node))) found.insert(node);
        }
      }
    }
    return found;
  }

  // The nodes that compute a sampling grid since the last layer. Coordinates need more than 8 bits.
  std::unordered_set<const Node*> leading_to_grid() const {
    std::unordered_set<const Node*> found;
    for (const Node* node : nodes | std::views::reverse) {
      for (const std::string& output : is_layer(*node) || node->is("Shape") ? Names{} : node->outputs) {
        for (const Index::Use& use : index.readers(output)) {
          if (use.node->is("GridSample") ? use.input == 1 : found.contains(use.node)) found.insert(node);
        }
      }
    }
    return found;
  }

  void add_factors(const Node* node) {
    for (size_t input = 0; input < 2; ++input) {
      if (model.constant(*node, input) == nullptr) add_use(node, input, int8.at(node));
    }
  }
};

void place_for_tensorrt(Placer& p, const std::set<const Node*>& exits) {
  const auto before_layer = p.leading_to_int8([](const Node& node) { return !node.is("Shape"); });
  const auto just_before = p.leading_to_int8(moves_values), coordinates = p.leading_to_grid();
  for (const Node* node : p.nodes) {
    if (p.int8.contains(node)) {
      p.add_factors(node);
    } else if (averages(*node) && just_before.contains(node) && p.is_activation(node->inputs[0])) {
      const auto before = p.convolution_before(node->inputs[0]);
      if (p.is_int8(before) && p.index.sole_reader(node->inputs[0]) == node) p.add_use(node, 0, *before);
    } else if (node->is("Add") && before_layer.contains(node) && !coordinates.contains(node) && !exits.contains(node)) {
      const std::string &a = node->inputs[0], &b = node->inputs[1];
      if (!p.is_activation(a) || !p.is_activation(b) || p.survey.at(a).shape != p.survey.at(b).shape) continue;
      // The branch is the convolution that only this Add reads; of two, the later one. That must not depend on the
      // choice, or a smaller choice would have a site that was never observed.
      const auto branch = [&](const std::string& x) {
        return p.index.sole_reader(x) == node ? p.convolution_before(x) : std::nullopt;
      };
      if (const auto later = std::max(branch(a), branch(b)); p.is_int8(later))
        p.add_use(node, later == branch(a) ? 1 : 0, *later);
    }
  }
}

size_t first_of_tie(const std::vector<Site>& sites, size_t site) {
  while (sites[site].tie != site) site = sites[site].tie;
  return site;
}

// After a node that has an integer kernel, if all that it reads is on a grid.
void continue_in_integers(Placer& p, const Node* node) {
  const bool same_grid = moves_values(*node) || node->is("Concat");
  const auto operands = std::span(node->inputs).first(moves_values(*node) ? 1 : node->inputs.size());
  const auto on_grid = [&](const std::string& x) {
    return p.site_of.contains(x) && p.site(x).whole && !p.site(x).undone;
  };
  if (!std::ranges::all_of(operands, on_grid) ||
      !std::ranges::all_of(node->outputs, [&](const std::string& x) { return p.is_activation(x); }))
    return;
  for (const std::string& output : node->outputs) {
    p.make_whole(output, {p.site(operands[0]).owners[0]});
    p.site(output).exact = same_grid;
    for (const std::string& input : same_grid ? operands : operands.first(0)) {
      const size_t a = first_of_tie(p.sites, p.site_of.at(input)), b = first_of_tie(p.sites, p.site_of.at(output));
      p.sites[std::max(a, b)].tie = std::min(a, b);
    }
  }
}

void place_for_onnxruntime(Placer& p, const std::set<const Node*>& exits) {
  const auto has_kernel = [](const Node& node) {
    return moves_values(node) || averages(node) || node.is_any({"Concat", "Add", "Mul", "Sigmoid", "LeakyRelu"});
  };
  // A Relu, or a Clip from 0, vanishes into the Q behind it. Another lower bound may lie just inside the grid, whose
  // zero point is rounded, and ONNX Runtime then fails to load the model.
  const auto clipped = [&](const Node* node) {
    const Node* next = p.index.sole_reader(node->outputs[0]);
    const auto bounds = next == nullptr ? std::nullopt : clip_bounds(p.model, *next);
    return bounds && bounds->first == 0 && bounds->second >= 0 ? next : node;
  };
  const auto before_layer =
      p.leading_to_int8([&](const Node& node) { return has_kernel(node) || node.is_any({"Relu", "Clip"}); });
  for (const Node* node : p.nodes) {
    if (p.int8.contains(node)) {
      p.add_factors(node);
      const std::string& result = clipped(node)->outputs[0];
      if (!node->is("Conv") || !p.is_activation(result)) continue;
      p.make_whole(result, {p.int8.at(node)});
      p.site(result).undone = exits.contains(node);
    } else if (has_kernel(*node) && before_layer.contains(node)) {
      Node fused = *node;
      if (node->is("Add")) fused.outputs = clipped(node)->outputs;
      continue_in_integers(p, &fused);
    }
  }
  for (size_t i = 0; i < p.sites.size(); ++i) p.sites[i].tie = first_of_tie(p.sites, i);
}

void find_bounds(Site& site, const Placer& p) {
  if (const Node* node = p.index.producer(site.tensor)) {
    if (const auto bounds = clip_bounds(p.model, *node)) std::tie(site.least, site.most) = *bounds;
    if (node->is_any({"Sigmoid", "Softmax", "HardSigmoid"})) std::tie(site.least, site.most) = std::pair(0, 1);
  }
  // Past 8, a sigmoid is within 0.0004 of its limit, and x * sigmoid(x) within 0.003 of zero.
  const auto reads = [&](const char* op) {
    return std::ranges::any_of(site.uses, [&](const auto& use) { return use.node->is(op); });
  };
  if (site.uses.size() == 1 && reads("Sigmoid")) std::tie(site.least, site.most) = std::pair(-8, 8);
  if (site.uses.size() == 1 && reads("HardSwish")) site.least = -3;
  if (site.uses.size() == 2 && reads("Sigmoid") && reads("Mul")) {
    const bool gate_first = site.uses[0].node->is("Sigmoid");
    if (p.index.sole_reader(site.uses[gate_first ? 0 : 1].node->outputs[0]) == site.uses[gate_first ? 1 : 0].node)
      site.least = -8;
  }
}

}  // namespace

std::vector<Site> place_sites(const Model& model, const Survey& survey, const std::vector<Layer>& layers,
                              const Choice& int8, Target target, const std::set<const Node*>& exits) {
  Placer placer{model, survey, layers};
  for_each_node(model.graph, [&](const Node& node) { placer.nodes.push_back(&node); });
  for (size_t i = 0; i < layers.size(); ++i) {
    placer.all[layers[i].node] = i;
    if (int8[i]) placer.int8[layers[i].node] = i;
  }
  if (target == Target::onnxruntime) {
    place_for_onnxruntime(placer, exits);
  } else {
    place_for_tensorrt(placer, exits);
  }
  for (Site& site : placer.sites) find_bounds(site, placer);
  return std::move(placer.sites);
}

std::optional<std::pair<float, float>> clip_bounds(const Model& model, const Node& node) {
  if (node.is("Relu")) return std::pair{0.F, INFINITY};
  if (!node.is("Clip")) return {};
  std::array<float, 2> bounds{-INFINITY, INFINITY};
  for (size_t i = 0; i < 2; ++i) {
    if (!node.has_input(i + 1)) continue;
    const Tensor* bound = model.constant(node, i + 1);
    if (bound == nullptr || bound->size() != 1) return {};
    bounds[i] = to_vector<float>(*bound)[0];
  }
  return std::pair{bounds[0], bounds[1]};
}

float storable_scale(float scale, Target target, bool up) {
  if (target == Target::onnxruntime) return std::max(scale, 0x1p-60F);
  // FP16 has 11 bits, and none below 2^-24.
  scale = std::max(scale, 0x1p-24F);
  const float unit = std::ldexp(1.F, std::max(std::ilogb(scale) - 10, -24));
  return unit * (up ? std::ceil(scale / unit) : std::round(scale / unit));
}

}  // namespace tare
