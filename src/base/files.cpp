#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/fail.h"

namespace tare {
namespace {

constexpr std::string_view folder_pattern = ".tare-XXXXXX";

using File = std::unique_ptr<FILE, decltype([](FILE* file) { std::fclose(file); })>;

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

[[noreturn]] void cannot_write(const fs::path& path) {
  fail("{}: cannot write: {}. Free some space or choose another place.", path.string(), std::strerror(errno));
}

// A descriptor that holds the lock until it is closed or the process ends, or -1 if another has it.
int lock(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  close(descriptor);
  return -1;
}

// Only those for this very target, since a network file system may not show the locks of other machines.
void remove_abandoned(const fs::path& target) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_of(target), ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(".tare-") || name.size() != folder_pattern.size()) continue;
    const auto is_for_target = [&](const fs::directory_entry& file) {
      return file.path().filename() == target.filename() || file.path().stem() == target.filename();
    };
    if (std::ranges::none_of(fs::directory_iterator(entry, ignored), is_for_target)) continue;
    const int held = lock(entry);
    if (held < 0) continue;
    fs::remove_all(entry, ignored);
    close(held);
  }
}

}  // namespace

std::string read_file(const fs::path& path, size_t limit_gib) {
  std::error_code problem;
  const size_t size = fs::file_size(path, problem);
  if (problem) fail("{}: cannot read: {}. Check the path.", path.string(), problem.message());
  if (size >= limit_gib << 30)
    fail("{}: is past the limit of {} GiB for such a file. Check that it is the right one.", path.string(), limit_gib);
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
  remove_abandoned(target_);
  std::string folder = folder_of(target_) / folder_pattern;
  if (mkdtemp(folder.data()) == nullptr) cannot_write(target_);
  folder_ = folder;
  lock_ = lock(folder_);
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  if (lock_ >= 0) close(lock_);
}

void Staging::write(std::span<const std::string_view> parts, std::string_view suffix) const {
  const File file(std::fopen((path() += suffix).c_str(), "wb"));
  if (!file) cannot_write(target_);
  for (const std::string_view part : parts) {
    if (!part.empty() && std::fwrite(part.data(), 1, part.size(), file.get()) != part.size()) cannot_write(target_);
  }
  if (std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) cannot_write(target_);
}

void Staging::commit() const {
  const auto move = [&](const fs::path& file) {
    if (std::rename(file.c_str(), (folder_of(target_) / file.filename()).c_str()) != 0) cannot_write(target_);
  };
  // An old target goes first and the new one last, so that neither ever stands beside the other's companion.
  for (const auto& entry : fs::directory_iterator(folder_)) {
    if (entry.path() == path()) continue;
    std::remove(target_.c_str());
    move(entry.path());
  }
  move(path());
  rmdir(folder_.c_str());
}

void write_file(const fs::path& path, std::string_view content) {
  const Staging staging(path);
  staging.write({&content, 1});
  staging.commit();
}

}  // namespace tare
