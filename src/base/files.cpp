#include "base/files.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/fail.h"

namespace tare {
namespace {

using File = std::unique_ptr<FILE, decltype([](FILE* file) { std::fclose(file); })>;

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

[[noreturn]] void cannot_write(const fs::path& path) {
  fail("{}: cannot write: {}. Free some space or choose another place.", path.string(), std::strerror(errno));
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::error_code problem;
  const size_t size = fs::file_size(path, problem);
  if (problem) fail("{}: cannot read: {}. Check the path.", path.string(), problem.message());
  const File file(std::fopen(path.c_str(), "rb"));
  std::string content(file ? size : 0, '\0');
  if (!file || std::fread(content.data(), 1, size, file.get()) != size) {
    fail("{}: cannot read: {}. Check the file's permissions.", path.string(), std::strerror(errno));
  }
  return content;
}

void check_output(const fs::path& output, std::span<const fs::path> inputs) {
  std::error_code ignored;
  if (!fs::is_directory(folder_of(output), ignored)) {
    fail("{}: the folder {} does not exist. Create it first.", output.string(), folder_of(output).string());
  }
  if (access(folder_of(output).c_str(), W_OK) != 0) cannot_write(output);
  if (!fs::exists(output, ignored)) return;
  if (!fs::is_regular_file(output, ignored)) {
    fail("{}: is a folder or device, not a file. Give a file name.", output.string());
  }
  for (const fs::path& input : inputs) {
    if (fs::equivalent(output, input, ignored)) {
      fail("{}: is an input of this run and would be overwritten. Choose another name.", output.string());
    }
  }
}

Staging::Staging(fs::path target) : target_(std::move(target)) {
  check_output(target_, {});
  std::string folder = folder_of(target_) / ".tare-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) cannot_write(target_);
  folder_ = folder;
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Staging::write(std::span<const std::string_view> parts, std::string_view suffix) const {
  const File file(std::fopen((path() += suffix).c_str(), "wb"));
  if (!file) cannot_write(target_);
  for (const std::string_view part : parts) {
    if (std::fwrite(part.data(), 1, part.size(), file.get()) != part.size()) cannot_write(target_);
  }
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) cannot_write(target_);
}

void Staging::commit() const {
  const auto move = [&](const fs::path& file) {
    if (std::rename(file.c_str(), (folder_of(target_) / file.filename()).c_str()) != 0) cannot_write(target_);
  };
  // The target goes last, so that it never refers to a companion that is not there yet.
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path() != path()) move(entry.path());
  }
  move(path());
}

void write_file(const fs::path& path, std::string_view content) {
  const Staging staging(path);
  staging.write({&content, 1});
  staging.commit();
}

}  // namespace tare
