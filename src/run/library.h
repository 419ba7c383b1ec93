// ONNX Runtime is opened at run time, so that a user's own build, with its providers, can take the place of Tare's.
// Its C++ wrappers call through one global table, so a process can change libraries only while it has no session.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <memory>

#include "tare/runtime.h"

namespace tare {

// Points the wrappers at the runtime's library, for as long as the result is held.
// Throws RuntimeUnavailable if the library cannot be loaded or lacks the provider.
std::shared_ptr<const Ort::Env> use_library(const Runtime& runtime);

// Throws RuntimeUnavailable if the provider does not start, as without its driver.
void add_provider(Ort::SessionOptions& options, const Runtime& runtime);

}  // namespace tare
