// A model is given as a file, or as the bytes of one.
#pragma once

#include <concepts>
#include <filesystem>
#include <memory>
#include <string>

namespace tare {

struct ModelSource {
  std::filesystem::path path;  // with `bytes`, only its name in messages; external data is looked for beside it
  std::shared_ptr<const std::string> bytes;

  template <std::convertible_to<std::filesystem::path> Path>
  ModelSource(const Path& file) : path(file) {}
  ModelSource(std::filesystem::path name, std::string content)
      : path(std::move(name)), bytes(std::make_shared<const std::string>(std::move(content))) {}
};

}  // namespace tare
