// A target with the version that rules are judged against.
#pragma once

#include <optional>
#include <string>

#include "tare/target.h"

namespace tare {

// In the metadata of every model that `quantize` writes: its target.
constexpr const char* target_key = "tare.target";

// In a model's metadata: the nodes that must stay FP32 under --fp16, one a line. Present, even if empty, in every
// model that is meant to be built with --fp16.
constexpr const char* fp32_nodes_key = "tare.fp32_nodes";

struct Version {
  int major = 0, minor = 0, patch = 0;

  auto operator<=>(const Version&) const = default;
};

struct Platform {
  Target target = Target::tensorrt;
  Version version;  // of TensorRT
  bool dla = false;

  bool is_tensorrt() const { return target != Target::onnxruntime; }
  bool before(Version other) const { return is_tensorrt() && version < other; }
  int newest_opset() const;
  std::string name() const;
};

// Without a version, a TensorRT target stands for the last release of its first major version: 8.6 or 10.16.
// A version of 8.x turns the default target into tensorrt_8.
Platform make_platform(Target target, const std::string& tensorrt_version = "", bool dla = false);

// From trtexec's banner, "[TensorRT v8503]", as "8.5.3". Empty if there is none.
std::string version_in_log(const std::string& log);

}  // namespace tare
