// What libFuzzer's targets share. Each gives any bytes to one parser, which must return or throw Error: `make fuzz`.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "base/files.h"
#include "model/graph.h"
#include "tare/error.h"

namespace tare {

// Each target defines it.
void fuzz(std::string_view bytes);

inline void require(bool holds) {
  if (!holds) std::abort();
}

// A file in memory, until the next call.
inline fs::path file_of(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return "/proc/self/fd/" + std::to_string(file);
}

// The model that the plans and logs of seeds.py speak of.
inline Model small_model() {
  Model model{.opset = 19};
  model.graph = {.inputs = {{"x", DType::f32, Shape{1, 1, 2, 2}}}, .outputs = {{"y", DType::f32}}};
  model.constants["w"] = make_tensor<float>({1, 1, 1, 1}, {2});
  model.graph.nodes = {{"Conv", {"x", "w"}, {"a"}, {}, "/stem/Conv"},
                       {"Relu", {"a"}, {"b"}, {}, "/act/Relu"},
                       {"Conv", {"b", "w"}, {"y"}, {}, "head 1"}};
  return model;
}

}  // namespace tare

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers): libFuzzer's name, in one file a target
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  try {
    tare::fuzz({bytes, size});
  } catch (const tare::Error&) {
    return 0;
  }
  return 0;
}
