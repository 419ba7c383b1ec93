#include "target/platform.h"

#include <regex>

#include "base/fail.h"

namespace tare {
namespace {

Version parse_version(const std::string& text) {
  std::smatch parts;
  if (!std::regex_match(text, parts, std::regex(R"((\d{1,2})(?:\.(\d{1,2}))?(?:\.(\d{1,2}))?(?:\.\d+)?)"))) {
    fail("'{}' is not a TensorRT version. Write it like 8.5.3 or 10.16.", text);
  }
  const auto number = [&](int i) { return parts[i].matched ? std::stoi(parts[i]) : 0; };
  return {number(1), number(2), number(3)};
}

}  // namespace

int Platform::newest_opset() const {
  if (!is_tensorrt()) return 25;
  // NVIDIA's tables give 20 for 10.1 and 24 for 10.16. In between, the opsets of the operators that were added.
  return before({9}) ? 17 : before({10, 9}) ? 20 : before({10, 14}) ? 22 : 24;
}

std::string Platform::name() const {
  if (!is_tensorrt()) return "ONNX Runtime (CPU)";
  return fmt::format("TensorRT {}.{}{}{}", version.major, version.minor,
                     version.patch > 0 ? fmt::format(".{}", version.patch) : "", dla ? " on DLA" : "");
}

Platform make_platform(Target target, const std::string& tensorrt_version, bool dla) {
  if (target == Target::onnxruntime) {
    if (dla || !tensorrt_version.empty()) fail("--tensorrt-version and --dla need a TensorRT target. Change --target.");
    return {target};
  }
  if (tensorrt_version.empty()) {
    // 10.7 is the last 10 with DLA.
    return {target, target == Target::tensorrt_8 ? Version{8, 6} : Version{10, dla ? 7 : 16}, dla};
  }
  const Version version = parse_version(tensorrt_version);
  if (version < Version{8}) fail("TensorRT {} has no explicit quantization. Use 8.5 or later.", tensorrt_version);
  if (target == Target::tensorrt_8 && version.major > 8) {
    fail("TensorRT {} does not go with --target tensorrt-8. Leave out one of them.", tensorrt_version);
  }
  return {version.major == 8 ? Target::tensorrt_8 : Target::tensorrt, version, dla};
}

std::string version_in_log(const std::string& log) {
  const size_t start = log.find("[TensorRT v");
  if (start == std::string::npos) return "";
  const std::string banner = log.substr(start, 20);
  std::smatch parts;
  // One digit each for major and minor up to 9.x, two from 10.0.
  if (!std::regex_search(banner, parts, std::regex(R"(v(\d\d)(\d\d)(\d\d)\])")) &&
      !std::regex_search(banner, parts, std::regex(R"(v(\d)(\d)(\d\d)\])"))) {
    return "";
  }
  return fmt::format("{}.{}.{}", std::stoi(parts[1]), std::stoi(parts[2]), std::stoi(parts[3]));
}

}  // namespace tare
