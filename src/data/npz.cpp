#include <libdeflate.h>
#include <zip.h>

#include <algorithm>

#include "base/fail.h"
#include "data/stored_array.h"

namespace tare {
namespace {

constexpr std::string_view member_suffix = ".npy";

using Archive = std::unique_ptr<zip_t, decltype([](zip_t* archive) { zip_discard(archive); })>;

[[noreturn]] void damaged(const std::string& label, const std::string& cause) {
  fail("{}: not a readable .npz file ({}). Check the path, or write it again with numpy.savez.", label, cause);
}

Archive open_archive(const fs::path& path) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  damaged(path, cause);
}

struct Member {
  std::string label;
  Archive archive;
  zip_stat_t facts;
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file{nullptr, zip_fclose};
  uint64_t position = 0;

  void take(std::span<char> into) {
    const zip_int64_t count = zip_fread(file.get(), into.data(), into.size());
    if (count != into.size()) damaged(label, count < 0 ? zip_file_strerror(file.get()) : "truncated");
    position += into.size();
  }

  void seek(uint64_t offset) {
    if (zip_fseek(file.get(), static_cast<zip_int64_t>(offset), SEEK_SET) != 0) damaged(label, "truncated");
    position = offset;
  }

  // After a seek libzip leaves its checksum out, which takes it four times as long as the reading. libdeflate's costs
  // next to nothing. Rows of a stack go unchecked, for a checksum covers the whole member.
  void read_stored(uint64_t offset, std::span<char> into) {
    seek(offset);
    take(into);
    if (position != facts.size || offset > max_header_bytes) return;
    std::string header(offset, '\0');
    seek(0);
    take(header);
    const uint32_t start = libdeflate_crc32(0, header.data(), header.size());
    if (libdeflate_crc32(start, into.data(), into.size()) != facts.crc) damaged(label, "CRC error");
  }

  void read_packed(uint64_t offset, std::span<char> into) {
    std::array<char, 1 << 14> gap;
    while (position < offset) take({gap.data(), std::min<size_t>(gap.size(), offset - position)});
    take(into);
    // libzip compares the checksum on a read past the end.
    if (position == facts.size && zip_fread(file.get(), gap.data(), 1) < 0) {
      damaged(label, zip_file_strerror(file.get()));
    }
  }
};

StoredArray open_member(const fs::path& path, const std::string& name, const zip_stat_t& facts) {
  const std::string label = fmt::format("{} (array '{}')", path.string(), name);
  const uint64_t packed = std::min<uint64_t>(facts.comp_size, fs::file_size(path));
  if (facts.size > free_expansion_bytes && facts.size / max_expansion > packed) {
    fail("{}: unpacks to {} MiB, past the limit of {} times its packed size. If that is right, use numpy.savez.", label,
         facts.size >> 20, max_expansion);
  }
  const bool compressed = facts.comp_method != ZIP_CM_STORE;
  const auto open = [path, label, facts, compressed]() -> ReadBytes {
    const auto member = std::make_shared<Member>(label, open_archive(path), facts);
    member->file.reset(zip_fopen_index(member->archive.get(), facts.index, 0));
    if (!member->file) damaged(label, zip_strerror(member->archive.get()));
    return std::bind_front(compressed ? &Member::read_packed : &Member::read_stored, member);
  };
  return with_header({.label = label, .open = open, .compressed = compressed}, facts.size);
}

void require_written(bool done) {
  if (!done) fail("Cannot assemble an .npz file. Free some memory, or use fewer arrays.");
}

}  // namespace

std::map<std::string, StoredArray> open_npz(const fs::path& path,
                                            const std::function<bool(const std::string&)>& wanted) {
  const Archive archive = open_archive(path);
  std::map<std::string, StoredArray> arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t facts;
    if (zip_stat_index(archive.get(), index, 0, &facts) != 0) damaged(path, zip_strerror(archive.get()));
    std::string name = facts.name;
    if (!name.ends_with(member_suffix)) continue;
    name.resize(name.size() - member_suffix.size());
    if (wanted(name)) arrays[name] = open_member(path, name, facts);
  }
  return arrays;
}

Sample read_npz(const fs::path& path) {
  Sample sample;
  for (const auto& [name, array] : open_npz(path, [](const std::string&) { return true; })) {
    sample[name] = read_array(array);
  }
  return sample;
}

std::string npz_bytes(const Sample& arrays) {
  const std::unique_ptr<zip_source_t, decltype(&zip_source_free)> buffer(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  Archive archive(zip_open_from_source(buffer.get(), ZIP_TRUNCATE, nullptr));
  require_written(archive != nullptr);
  zip_source_keep(buffer.get());
  zip_set_archive_flag(archive.get(), ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  std::map<std::string, std::string> members;  // libzip reads them when it closes the archive
  for (const auto& [name, tensor] : arrays) members[name + std::string(member_suffix)] = npy_bytes(tensor);
  for (const auto& [name, bytes] : members) {
    zip_source_t* source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    const zip_int64_t index = zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_GUESS);
    constexpr zip_uint16_t first_day = 1 << 5 | 1;  // 1 January 1980
    require_written(index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0 &&
                    zip_file_set_dostime(archive.get(), index, 0, first_day, 0) == 0);
  }
  require_written(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
  zip_stat_t facts;
  require_written(zip_source_stat(buffer.get(), &facts) == 0 && zip_source_open(buffer.get()) == 0);
  std::string bytes(facts.size, '\0');
  require_written(zip_source_read(buffer.get(), bytes.data(), bytes.size()) == bytes.size());
  return bytes;
}

}  // namespace tare
