// Files appear whole or not at all: they are written in a hidden folder beside their place and then renamed.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace tare {

namespace fs = std::filesystem;

std::string read_file(const fs::path& path);

// Throws if `output` is one of `inputs` under any name, is a folder, or lies in no folder. Call it before long work.
void check_output(const fs::path& output, std::span<const fs::path> inputs);

// A place to write `target`, and any companions beside it, under their final names. Dropping it discards them.
class Staging {
 public:
  explicit Staging(fs::path target);
  Staging(const Staging&) = delete;
  ~Staging();

  fs::path path() const { return folder_ / target_.filename(); }
  // Writes the target or, with a suffix, the companion of that name.
  void write(std::span<const std::string_view> parts, std::string_view suffix = "") const;
  void commit() const;

 private:
  fs::path target_, folder_;
};

void write_file(const fs::path& path, std::string_view content);

}  // namespace tare
