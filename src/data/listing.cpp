#include "data/listing.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "base/fail.h"

namespace tare {
namespace {

constexpr std::string_view formats = "JPEG, PNG, BMP, PPM, WebP or TIFF images, or .npz, .npy or .pb files";
constexpr size_t max_list_bytes = 256 << 20;

struct Found {
  std::string path, key;
  FileKind kind;
};

FileKind kind_of(const fs::path& path) {
  static const std::set<std::string> images{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp",
                                            ".ppm", ".pgm",  ".pnm", ".webp", ".tif", ".tiff"};
  const std::string extension = lower_extension(path);
  if (images.contains(extension)) return FileKind::image;
  if (extension == ".npz" || extension == ".npy") return FileKind::array;
  return extension == ".pb" ? FileKind::proto : FileKind::other;
}

// Follows links to folders, but never to one of the `open` ones that it is already inside.
void walk(const fs::path& folder, const std::string& prefix, std::vector<fs::path> open, std::vector<Found>& found) {
  std::error_code problem;
  const fs::directory_iterator entries(folder, problem);
  if (problem) fail("{}: cannot read the folder: {}. Check its permissions.", folder.string(), problem.message());
  if (std::ranges::contains(open, fs::canonical(folder))) return;
  open.push_back(fs::canonical(folder));
  for (const fs::directory_entry& entry : entries) {
    const fs::path name = entry.path().filename();
    if (name.native().starts_with('.') || name == "__MACOSX" || name == "lost+found") continue;
    const FileKind kind = kind_of(name);
    if (entry.is_directory(problem)) {
      walk(entry.path(), prefix + name.native() + "/", open, found);
    } else if (kind != FileKind::other && !entry.is_other(problem)) {
      const bool expected_result = kind == FileKind::proto && name.native().starts_with("output_");
      if (!expected_result) found.emplace_back(entry.path(), prefix + name.stem().native(), kind);
    }
  }
}

std::string_view trimmed(std::string_view text, std::string_view outer) {
  text.remove_prefix(std::min(text.find_first_not_of(outer), text.size()));
  return text.substr(0, text.find_last_not_of(outer) + 1);
}

void read_list(const fs::path& list, std::vector<Found>& found) {
  const bool plausible = fs::is_regular_file(list);
  if (plausible && fs::file_size(list) > max_list_bytes) {
    fail("{}: is no sample, and past the limit of {} MiB for a list of files. Give {}.", list.string(),
         max_list_bytes >> 20, formats);
  }
  std::string text = plausible ? read_file(list) : "";
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    fail("{}: the list is in UTF-16. Save it as UTF-8.", list.string());
  }
  if (!plausible || text.contains('\0')) {
    fail("{}: is neither a sample nor a list of files. Give {}.", list.string(), formats);
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  size_t number = 0;
  for (const auto line : std::views::split(text, text.contains('\n') ? '\n' : '\r')) {
    ++number;
    const fs::path name = trimmed(trimmed(std::string_view(line), " \t\r"), "\"");
    if (name.empty() || (name.native().starts_with('#') && kind_of(name) == FileKind::other)) continue;
    if (kind_of(name) == FileKind::other) {
      fail("{}: line {} does not name a sample. List one path a line, to {}.", list.string(), number, formats);
    }
    std::error_code ignored;
    const fs::path beside = list.parent_path() / name;
    const bool from_here = !fs::exists(beside, ignored) && fs::exists(name, ignored);
    if (name.native().starts_with('#') && !from_here && !fs::exists(beside, ignored)) continue;
    found.emplace_back(from_here ? name : beside, name.stem(), kind_of(name));
  }
}

}  // namespace

std::string lower_extension(const fs::path& path) {
  std::string extension = path.extension();
  for (char& letter : extension) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter | 0x20) : letter;
  return extension;
}

Listing list_files(const std::vector<fs::path>& paths) {
  Listing listing;
  std::vector<Found> found;
  for (const fs::path& path : paths) {
    const size_t before = found.size();
    std::error_code problem;
    const fs::file_status status = fs::status(path, problem);
    if (problem) fail("{}: cannot read: {}. Check the path given to --data.", path.string(), problem.message());
    listing.from_folders &= fs::is_directory(status);
    if (fs::is_directory(status)) {
      walk(path, "", {}, found);
      std::ranges::sort(found | std::views::drop(before), {}, &Found::path);
    } else if (kind_of(path) != FileKind::other) {
      found.emplace_back(path, path.stem(), kind_of(path));
    } else {
      read_list(path, found);
      listing.lists.push_back(path);
    }
    if (found.size() == before) fail("{}: holds no samples. Give {}.", path.string(), formats);
  }
  // On a tie arrays win: the images beside them are then what they were made from.
  listing.kind = std::ranges::max({FileKind::array, FileKind::proto, FileKind::image}, {},
                                  [&](FileKind kind) { return std::ranges::count(found, kind, &Found::kind); });
  listing.strays = std::erase_if(found, [&](const Found& file) { return file.kind != listing.kind; });
  for (Found& file : found) {
    listing.files.emplace_back(std::move(file.path));
    listing.keys.push_back(std::move(file.key));
  }
  return listing;
}

}  // namespace tare
