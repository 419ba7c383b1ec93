#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstring>

#include "base/fail.h"
#include "data/stored_array.h"

namespace tare {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t max_rank = 64, chunk_bytes = 1 << 20, block_bytes = 16 << 20;

using Code = std::pair<std::string_view, DType>;
constexpr auto type_codes = std::to_array<Code>({{"f2", DType::f16},
                                                 {"f4", DType::f32},
                                                 {"f8", DType::f64},
                                                 {"i1", DType::i8},
                                                 {"i2", DType::i16},
                                                 {"i4", DType::i32},
                                                 {"i8", DType::i64},
                                                 {"u1", DType::u8},
                                                 {"u2", DType::u16},
                                                 {"u4", DType::u32},
                                                 {"u8", DType::u64},
                                                 {"b1", DType::boolean}});

[[noreturn]] void malformed(const std::string& label) {
  fail("{}: not a NumPy array, or truncated. Write it again with numpy.save or numpy.savez.", label);
}

std::string_view after(std::string_view text, std::string_view skipped) {
  return text.substr(std::min(text.find_first_not_of(skipped), text.size()));
}

// The header is a Python dictionary. Returns all that follows the key and its colon.
std::string_view field(std::string_view header, std::string_view key, const std::string& label) {
  const size_t at = header.find(key);
  if (at == header.npos) malformed(label);
  return after(header.substr(at + key.size()), "'\": ");
}

Shape parse_shape(std::string_view text, const std::string& label) {
  Shape shape;
  if (!text.starts_with('(')) malformed(label);
  for (text = after(text, "( "); !text.starts_with(')');) {
    int64_t size = 0;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), size);
    if (problem != std::errc{} || size < 0 || shape.size() == max_rank) malformed(label);
    shape.push_back(size);
    text = after(text.substr(end - text.data()), "L, ");  // Python 2 wrote 3L
  }
  return shape;
}

DType parse_type(std::string_view text, const std::string& label) {
  if (text.size() < 4) malformed(label);
  if (text[1] == 'O') {
    fail("{}: holds pickled Python objects, which are never loaded. Save plain numeric arrays, one file a sample.",
         label);
  }
  const auto found = std::ranges::find(type_codes, text.substr(1, 2), &Code::first);
  if (found == type_codes.end() || (text[3] != '\'' && text[3] != '"')) {
    fail("{}: holds text, records or another type that is no plain number. Save float, integer or bool arrays.", label);
  }
  return found->second;
}

using File = std::shared_ptr<FILE>;

ReadBytes file_reader(const File& file, const std::string& label) {
  return [file, label](uint64_t offset, std::span<char> into) {
    while (!into.empty()) {
      const ssize_t count = pread(fileno(file.get()), into.data(), into.size(), static_cast<off_t>(offset));
      if (count <= 0) malformed(label);
      into = into.subspan(count);
      offset += count;
    }
  };
}

// In Fortran order each position within a row is one run that holds its value in all rows.
void gather_fortran(const StoredArray& array, const Shape& shape, int64_t first, std::span<char> into) {
  const size_t item = byte_count(array.type, 1), run = array.shape[0] * item, row = into.size() / shape[0];
  const ReadBytes read = array.open();
  const size_t runs = row / item, runs_at_once = std::max<size_t>(1, chunk_bytes / run);
  std::vector<char> chunk;
  for (size_t position = 0; position < runs; ++position) {
    if (position % runs_at_once == 0) {
      chunk.resize((std::min(runs_at_once, runs - position) - 1) * run + shape[0] * item);
      read(array.offset + position * run + first * item, chunk);
    }
    size_t target = 0;
    for (size_t axis = 1, rest = position; axis < shape.size(); rest /= shape[axis++]) {
      target = target * shape[axis] + rest % shape[axis];
    }
    for (int64_t index = 0; index < shape[0]; ++index) {
      std::memcpy(&into[index * row + target * item], &chunk[position % runs_at_once * run + index * item], item);
    }
  }
}

// The values of `shape`, which is the array's but for the number of rows.
Tensor read_part(const StoredArray& array, const Shape& shape, int64_t first) {
  const size_t item = byte_count(array.type, 1), size = element_count(shape) * item;
  if (size > max_array_bytes) {
    fail("{}: {} takes more than the limit of {} GiB for one array. Use smaller samples.", array.label,
         shape_text(shape), max_array_bytes >> 30);
  }
  const std::shared_ptr<char[]> bytes = std::make_unique_for_overwrite<char[]>(size);
  if (array.fortran && size > 0) {
    gather_fortran(array, shape, first, {bytes.get(), size});
  } else if (size > 0) {
    array.open()(array.offset + (shape.empty() ? 0 : size / shape[0] * first), {bytes.get(), size});
  }
  for (size_t at = 0; array.big_endian && at < size; at += item) std::reverse(&bytes[at], &bytes[at] + item);
  return {array.type, shape, bytes};
}

[[noreturn]] void cannot_unpack(const std::string& label) {
  fail("{}: cannot unpack it into {}: {}. Set TMPDIR to a folder with room.", label, fs::temp_directory_path().string(),
       std::strerror(errno));
}

}  // namespace

StoredArray with_header(StoredArray array, uint64_t size) {
  const ReadBytes read = array.open();
  std::array<char, 8> start{};
  read(0, start);
  if (!std::string_view(start).starts_with(magic)) malformed(array.label);
  const size_t length_bytes = start[magic.size()] == 1 ? 2 : 4;
  uint32_t length = 0;
  read(start.size(), {reinterpret_cast<char*>(&length), length_bytes});
  if (length > max_header_bytes) malformed(array.label);
  std::string header(length, '\0');
  read(start.size() + length_bytes, header);
  array.offset = start.size() + length_bytes + length;

  const std::string_view type = field(header, "descr", array.label);
  array.type = parse_type(type, array.label);
  array.big_endian = type[0] == '>';
  array.shape = parse_shape(field(header, "shape", array.label), array.label);
  array.fortran = field(header, "fortran_order", array.label).starts_with("True") && array.shape.size() > 1;
  auto bytes = static_cast<int64_t>(byte_count(array.type, 1));
  for (const int64_t count : array.shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(count, 1), &bytes)) malformed(array.label);
  }
  if (element_count(array.shape) > 0 && array.offset + bytes > size) malformed(array.label);
  return array;
}

StoredArray open_npy(const fs::path& path) {
  const auto open = [path] {
    FILE* file = std::fopen(path.c_str(), "rb");
    if (file == nullptr) fail("{}: cannot read: {}. Check the path.", path.string(), std::strerror(errno));
    return file_reader(File(file, std::fclose), path);
  };
  std::error_code left_to_open;
  return with_header({.label = path, .open = open}, fs::file_size(path, left_to_open));
}

Tensor read_array(const StoredArray& array) { return read_part(array, array.shape, 0); }

Tensor read_rows(const StoredArray& array, int64_t first, int64_t count) {
  Shape shape = array.shape;
  shape[0] = count;
  return read_part(array, shape, first);
}

StoredArray with_fast_rows(const StoredArray& array) {
  const size_t size = element_count(array.shape) * byte_count(array.type, 1);
  if ((!array.compressed && !array.fortran) || size == 0) return array;
  std::string name = fs::temp_directory_path() / "tare-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) cannot_unpack(array.label);
  unlink(name.c_str());
  const File file(fdopen(descriptor, "wb+"), std::fclose);
  const auto append = [&](std::span<const char> bytes) {
    const bool written = std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size();
    if (!written || std::fflush(file.get()) != 0) cannot_unpack(array.label);
  };
  if (array.fortran) {
    const int64_t rows = array.shape[0], step = std::max<int64_t>(1, block_bytes / (size / rows));
    for (int64_t row = 0; row < rows; row += step) {
      append(read_rows(array, row, std::min(step, rows - row)).values<char>());
    }
  } else {
    const ReadBytes read = array.open();
    std::vector<char> chunk;
    for (size_t at = 0; at < size; at += chunk.size()) {
      chunk.resize(std::min(chunk_bytes, size - at));
      read(array.offset + at, chunk);
      append(chunk);
    }
  }
  return {.label = array.label,
          .open = [read = file_reader(file, array.label)] { return read; },
          .type = array.type,
          .shape = array.shape,
          .big_endian = array.big_endian && !array.fortran};
}

Tensor read_npy(const fs::path& path) { return read_array(open_npy(path)); }

std::string npy_bytes(const Tensor& tensor) {
  const auto code = std::ranges::find(type_codes, tensor.type, &Code::second);
  if (code == type_codes.end()) fail("NumPy files cannot hold {}. Convert it to float32.", type_name(tensor.type));
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", code->first,
                                   fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  constexpr size_t preamble = 10, alignment = 64;
  header.append(alignment - 1 - (preamble + header.size()) % alignment, ' ').push_back('\n');
  std::string bytes(magic);
  bytes += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return bytes.append(header).append_range(tensor.values<char>());
}

}  // namespace tare
