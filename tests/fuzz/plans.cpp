// A plan that can be read gives each layer a precision, and no node two that contradict each other.
#include "fuzz.h"
#include "plan/plan_file.h"

namespace tare {

void fuzz(std::string_view bytes) {
  static const Model model = small_model();
  const std::vector<Layer> layers{{.node = &model.graph.nodes.front()}, {.node = &model.graph.nodes.back()}};
  const Plan plan = read_plan(file_of(bytes), model, model, layers);
  require(plan.int8.size() == layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::string& name = layers[i].node->name;
    require(plan.fp16.contains(name) != (plan.int8[i] || plan.fp32.contains(name)));
  }
}

}  // namespace tare
