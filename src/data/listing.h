// Finds the files behind the paths that a user gave. No sample is opened, so a large folder lists quickly.
#pragma once

#include <vector>

#include "base/files.h"

namespace tare {

enum class FileKind { image, array, proto, other };

struct Listing {
  FileKind kind = FileKind::other;  // the most frequent one; files of other kinds are strays
  std::vector<fs::path> files;      // a folder's by name, a list's by line
  std::vector<std::string> keys;    // beside `files`: the path within its folder, without extension
  bool from_folders = true;         // otherwise the user chose the order, and it pairs the samples
  std::vector<fs::path> lists;
  size_t strays = 0;  // that could have been samples
};

// Throws Error for a path that is missing or holds no samples.
Listing list_files(const std::vector<fs::path>& paths);

std::string lower_extension(const fs::path& path);

}  // namespace tare
