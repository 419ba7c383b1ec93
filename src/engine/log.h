// Reads TensorRT's logs. It names a kernel after the ONNX nodes fused into it, which leads back to the model:
//   conv.weight + /conv/QuantizeLinear + /conv/Conv + PWN(/act/Sigmoid, /act/Mul)
//   {ForeignNode[/first/Gather.../last/Add]}
#pragma once

#include <filesystem>

#include "model/graph.h"
#include "tare/check.h"
#include "target/platform.h"

namespace tare {

// Without carriage returns, and without the zero bytes of the UTF-16 that PowerShell writes.
std::string read_log(const std::filesystem::path& path);

// In running order. A range stands for every node on a path between its ends.
std::vector<const Node*> nodes_in_fused_name(const Graph& graph, std::string name);

// Empty if the log shows no failure. `path` is the model's, for the commands among the remedies.
std::vector<LogFailure> explain_log(const std::string& log, const Model& model, const std::filesystem::path& path,
                                    const Platform& platform);

}  // namespace tare
