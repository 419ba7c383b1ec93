// Tools write a quantized model in several forms. All become one here: float operators between Q/DQ pairs.
#pragma once

#include "model/graph.h"
#include "tare/table.h"

namespace tare {

// Spells out QLinear operators, QGemm, and the integer layers of dynamic quantization. Nodes get back the names that
// they had before ONNX Runtime's quantizer.
Model as_qdq(Model model);

// What TensorRT makes of a float model and a table, as far as layers go: each one whose inputs have ranges reads
// them in symmetric INT8, and its weights with one scale for each output channel.
Model with_table(Model model, const Table& table);

// The tensors that can become outputs without splitting what an engine fuses: those that enter an activation's Q or,
// in a model without any, a layer. Only of the main graph, in running order.
Names safe_to_mark(const Model& model);

}  // namespace tare
