// The rewrites behind --fix. Each reads the model as it was, through Facts, and edits a copy.
//
// A node's mend changes only that node, and may add others. A Q and its DQ are mended one by one, from the same
// constants, and so still agree. A mend that does not fit leaves the node alone.
#pragma once

#include <set>

#include "target/facts.h"

namespace tare {

struct Mender {
  Model& model;
  const Facts& facts;
  const Runtime& runtime;
  Editor editor{model};
  std::vector<Node> added;  // joins the graph of the node being mended

  std::string add(const Node& beside, const std::string& op, Names inputs, Attributes attributes = {});
  std::string number(double value, DType type);
  // Converts a constant at once, anything else with a Cast.
  std::string cast_to(const std::string& tensor, DType type);
  // A float32 copy of the constant whose finite values FP16 can hold.
  std::string clamped_to_half(const std::string& constant);
  // Keeps the node's name and first result.
  static void become(Node& node, const std::string& op, Names inputs, Attributes attributes = {});
  // Calls `mend` on each named node, in any scope.
  void each(const Names& nodes, const std::function<void(Mender&, Node&)>& mend);
};

// Types
void cast_wrong_inputs(Mender& mender, Node& node);
void cast_outputs(Mender& mender, const Names& ports);
void narrow_ports(Mender& mender, const Names& ports);
void clamp_to_half(Mender& mender, Node& node);
void widen_uint8(Mender& mender, Node& node);
void widen_model(Mender& mender, const Names&);
void sample_in_fp32(Mender& mender, Node& node);

// Operators
void fold_model(Mender& mender, const Names&);
void replace_operators(Mender& mender, const Names& nodes);
void rename_grid_modes(Mender& mender, const Names& nodes);
void drop_unread_outputs(Mender& mender, Node& node);
void lower_opset(Mender& mender, const Names&);
void raise_for_qdq(Mender& mender, const Names&);

// Q/DQ
void write_axis(Mender& mender, Node& node);
void mend_scales(Mender& mender, Node& node);
void make_symmetric(Mender& mender, Node& node);
void merge_scales(Mender& mender, Node& node);
void requantize_weight(Mender& mender, Node& dq);
void remove_quantization(Mender& mender, Node& dq);
// The same for a weight, which keeps its rounding.
void round_weight(Mender& mender, Node& dq);
void shield_layers(Mender& mender, const Names&);
// Gives these nodes float inputs. A named Q or DQ is removed with its partner.
void keep_float(Mender& mender, const Names& nodes);

}  // namespace tare
