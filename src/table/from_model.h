// A Q/DQ model taken apart into a float model and the table that belongs to it, which is what DLA needs on 8.x.
#pragma once

#include "model/graph.h"
#include "tare/table.h"

namespace tare {

struct ModelAndTable {
  Model model;  // FP32, with the weights as they were rounded
  Table table;
};

// Throws Error if no activation is quantized.
ModelAndTable take_scales_out(Model model, const Runtime& runtime);

// Gives ranges to tensors that lack one but must have, or can do with, a neighbour's: through nodes that only move
// data, Concat, Resize, Relu and Clip.
void spread_ranges(const Model& model, std::map<std::string, Bounds>& ranges);

}  // namespace tare
