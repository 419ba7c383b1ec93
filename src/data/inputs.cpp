#include "tare/inputs.h"

#include "data/conform.h"
#include "model/io.h"

namespace tare {

std::vector<Port> model_inputs(const ModelSource& model) {
  std::vector<Port> ports;
  for (const Value& input : load_model(model).graph.inputs) ports.push_back({input.name, input.type, input.shape});
  return ports;
}

std::optional<size_t> stacked_rows(const std::vector<Shape>& shapes, const std::vector<Port>& inputs, bool alone) {
  std::vector<Value> values;
  for (const Port& input : inputs) values.push_back({input.name, input.type, input.shape});
  return stacked_rows(shapes, values, alone);
}

}  // namespace tare
