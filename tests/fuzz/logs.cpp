// Each failure that is found in a build log has a remedy, and names only nodes of the model.
#include <algorithm>

#include "engine/log.h"
#include "fuzz.h"

namespace tare {

void fuzz(std::string_view bytes) {
  static const Model model = small_model();
  const std::string log = read_log(file_of(bytes));
  const Platform platform = make_platform(Target::tensorrt, version_in_log(log));
  for (const LogFailure& failure : explain_log(log, model, "model.onnx", platform)) {
    require(!failure.remedies.empty());
    for (const std::string& name : failure.nodes) require(std::ranges::contains(model.graph.nodes, name, &Node::name));
  }
}

}  // namespace tare
