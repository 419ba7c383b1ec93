// How and where models are run. Nothing here changes a result on the CPU: any thread count gives the same bytes.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

// Called on the caller's thread as work advances. Throw from it to cancel.
using Progress = std::function<void(std::string_view stage, size_t done, size_t total)>;

struct Runtime {
  int threads = 0;                                   // 0: every core
  std::vector<std::filesystem::path> ops_libraries;  // ONNX Runtime custom-operator libraries
  Progress progress;
  std::filesystem::path library;  // another ONNX Runtime than Tare's own: libonnxruntime.so, or its folder
  std::string provider = "cpu";   // one that the library has, such as "cuda". Integer kernels always run on the CPU
};

// The library or provider cannot be used. It is no `Error`, so that it is never taken for a bad model or sample.
struct RuntimeUnavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace tare
