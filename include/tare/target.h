// The engine that will run a model. It decides the opset, the integer types and where Q/DQ pairs go.
#pragma once

namespace tare {

enum class Target {
  tensorrt,     // 10 and 11, strongly typed
  tensorrt_8,   // 8.5 and 8.6
  onnxruntime,  // the CPU provider's integer kernels
};

}  // namespace tare
