// One 8-bit grid serves all channels of a tensor, however unequal they are. But a model can be rewritten to compute
//     x' = gain * (x - offset)
// in place of x, with a gain and an offset for each channel, by changing only constants: layers and norms take any
// such input and give any such result. This finds which gains and offsets are free, and which must be equal.
//
// Each channel has an id in two union-find forests. Add joins the gains of its operands, so a residual stream has one
// gain for each channel. An operator without a rule pins its inputs to 1 and 0, and a padded Conv pins the offsets.
//
// In attention, queries take the reciprocal of the keys' gains, and the Softmax cannot see an offset in the keys.
//
// Relu passes any gain. It passes an offset only as a floor: if gain * offset is the same F for all channels, it
// becomes Clip(-F). With F at the bottom of a symmetric grid, a one-sided tensor uses all 256 levels instead of half.
#pragma once

#include "plan/sites.h"
#include "repair/label.h"

namespace tare {

struct Flow {
  std::unordered_map<std::string, Label> labels;  // of the main graph's FP32 tensors
  std::vector<Label> sites;                       // of what each site's Q reads, with an id for each of its channels
  std::vector<int> gain, offset;                  // for each id, the least id that has the same; 0 is pinned
  std::vector<bool> inverse;                      // for each id: its gain is the reciprocal of that one
  std::vector<bool> floor;                        // for each offset
  std::vector<float> peak;                        // for each gain, the largest magnitude in any of its tensors
  // Nodes whose constants must follow the labels of their input and result, with the input that is their data.
  std::vector<Index::Use> adapters;
  // A layer whose bias gives this Add the offset that its result needs, whatever the other operand has.
  std::unordered_map<const Node*, Index::Use> absorbed;
  // The labels behind bridges on a Concat's inputs.
  std::vector<std::pair<Index::Use, Label>> branches;
  // For each site, the upper bound of a Clip that the Q will replace, or infinity. Its grid must end there or sooner.
  std::vector<float> ceilings;
};

Flow trace_flow(const Model& model, const Survey& survey, const std::vector<Layer>& layers,
                const std::vector<Site>& sites);

// Whether a MatMul's result goes, scaled and masked, into a Softmax that ignores anything added to a whole row.
bool are_attention_scores(const Model& model, const Index& index, const Survey& survey, const Node& product);

// A Conv's padding, if it has any and that does not depend on the input's size.
std::optional<Ints> fixed_padding(const Model& model, const Node& conv);
bool is_padded(const Model& model, const Node& layer);

}  // namespace tare
