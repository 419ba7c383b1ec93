// Files appear whole or not at all: they are written in a hidden folder beside their place and then renamed.
// A killed process leaves that folder behind, and the next one that writes the same file removes it.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace tare {

namespace fs = std::filesystem;

// Throws, without reading, past the limit. The default is protobuf's, and far beyond any image, table or log.
std::string read_file(const fs::path& path, size_t limit_gib = 2);

// Throws if `output` is one of `inputs` under any name, is a folder, or lies in no folder. Call it before long work.
void check_output(const fs::path& output, std::span<const fs::path> inputs);

// A place to write `target`, and any companions beside it, under their final names. Dropping it discards them.
class Staging {
 public:
  explicit Staging(fs::path target);
  Staging(const Staging&) = delete;
  ~Staging();

  const fs::path& target() const { return target_; }
  fs::path path() const { return folder_ / target_.filename(); }
  // Writes the target or, with a suffix, the companion of that name.
  void write(std::span<const std::string_view> parts, std::string_view suffix = "") const;
  void commit() const;

 private:
  fs::path target_, folder_;
  int lock_ = -1;  // on the folder, to show that it is in use
};

void write_file(const fs::path& path, std::string_view content);

}  // namespace tare
