// Models in and out of ONNX files, and what libonnx can tell about them. Protobuf stays behind this header.
#pragma once

#include <filesystem>

#include "base/files.h"
#include "model/graph.h"
#include "tare/model.h"

namespace tare {

// Reads the file and its external data, which must lie within its folder. Types are not checked: `validate` does.
Model load_model(const ModelSource& source);
// `name` stands for the bytes in messages; external data is looked for beside it.
Model parse_model(std::string bytes, const fs::path& name);
// A serialized TensorProto, as in ONNX's test data, with the name that it carries.
std::pair<std::string, Tensor> parse_tensor(const std::string& bytes, const fs::path& name);

// Weights go to a companion file, NAME.data, if the model would pass protobuf's limit of 2 GB. Returns the bytes.
size_t stage_model(const Model& model, const Staging& staging);
size_t save_model(const Model& model, const fs::path& path);

// Constants above this size are weights: no shape depends on their values.
constexpr size_t small_constant_bytes = 1024;
// The model with its weights marked as external and left out, for a runtime that gets them from memory.
std::string serialize_without_weights(const Model& model);

// The type and shape of every tensor in any scope, as far as ONNX's inference finds them.
using Types = std::unordered_map<std::string, Value>;
Types infer_types(const Model& model);

// Throws Error if a node does not fit its operator's schema in the model's opset.
void check_operators(const Model& model);

// Whether ONNX's schema lets this input or output be FP16. Resize's scales, for one, are always FP32.
bool input_takes_half(const Node& node, size_t input, int opset);
bool output_takes_half(const Node& node, size_t output, int opset);

// Runs ONNX's checker and strict type inference, and throws Error with their finding.
void validate(const Model& model);

}  // namespace tare
