// The bridge to protobuf. Its headers are slow to compile, so only the files behind model/io.h include this.
#pragma once

#include <onnx/onnx_pb.h>

#include "model/graph.h"

namespace tare {

enum class Weights {
  inside,     // every constant is written out, in the innermost graph that holds all its readers
  external,   // weights refer to consecutive pages of a data file
  as_inputs,  // weights are only declared, which is enough for inference and checking
};

onnx::ModelProto to_proto(const Model& model, Weights weights, const std::string& data_file = "");
Value to_value(onnx::ValueInfoProto info);

}  // namespace tare
