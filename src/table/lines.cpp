// TensorRT's cache:      TRT-8503-EntropyCalibration2, then "name: 3c010a14", the bits of the scale
// ONNX Runtime's text:   "name 1.5", the range, or "name {'lowest': array([-1.5], dtype=float32), 'highest': ...}"
// Names may hold colons and spaces, so a line is split at the last of them.
#include <bit>
#include <charconv>
#include <limits>
#include <ranges>
#include <set>

#include "base/fail.h"
#include "table/formats.h"

namespace tare {
namespace {

constexpr auto none = std::string_view::npos;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r") + 1);
}

template <class Number>
Number parse_number(std::string_view text, auto format, const char* kind) {
  Number number{};
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), number, format);
  if (problem != std::errc{} || end != text.end()) fail("{:?} is not {}", text.substr(0, 40), kind);
  return number;
}

double parse_decimal(std::string_view text) {
  return parse_number<double>(text, std::chars_format::general, "a number");
}

void read_header(std::string_view line, Table& table) {
  const size_t dash = line.find('-', 4);
  table.format = TableFormat::tensorrt;
  table.algorithm = dash == none ? "" : line.substr(dash + 1);
  if (!std::set<std::string>{"EntropyCalibration2", "EntropyCalibration", "MinMaxCalibration"}.contains(
          table.algorithm))
    fail("{:?} is not the header of an entropy or min-max cache", line.substr(0, 60));
  // Some converters write "8XXX", which leaves the version open.
  table.tensorrt_version = version_in_log(fmt::format("[TensorRT v{}]", line.substr(4, dash - 4)));
}

void read_scale(std::string_view line, Table& table) {
  const size_t colon = line.rfind(':');
  if (colon == none) fail("there is no colon between a name and its scale");
  const auto bits = parse_number<uint32_t>(trimmed(line.substr(colon + 1)), 16, "a scale of up to 8 hex digits");
  const double range = 127.0 * std::bit_cast<float>(bits);
  add_range(table, line.substr(0, colon), {-range, range});
}

// NumPy prints the value as array([1.5], dtype=float32), array(1.5, dtype=float32) or np.float32(1.5).
double dict_value(std::string_view dict, std::string_view key) {
  const size_t at = dict.find(key);
  if (at == none) fail("the dict has no {}", key);
  std::string_view value = dict.substr(at + key.size());
  const bool list = value.find('[') < value.find(',');
  value = value.substr(0, list ? value.find(']') : value.find_first_of(",)}"));
  return parse_decimal(trimmed(value.substr(value.find_last_of(":([") + 1)));
}

void read_range(std::string_view line, Table& table) {
  const size_t space = line.ends_with('}') ? line.rfind(" {'") : line.find_last_of(" \t");
  if (space == none) fail("there is no range after the name");
  const std::string_view value = line.substr(space + 1), name = trimmed(line.substr(0, space));
  if (name.ends_with(':')) fail("it looks like a TensorRT cache, but the TRT- header line is missing");
  if (!value.starts_with('{')) return add_range(table, name, parse_range(value, table));
  add_range(table, name, {dict_value(value, "'lowest'"), dict_value(value, "'highest'")});
}

const std::string& on_one_line(const std::string& name) {
  if (name.find_first_of("\r\n") != none || trimmed(name) != name)
    fail("the tensor name {:?} does not fit on a line of a text table. Rename it, or use FlatBuffers.", name);
  return name;
}

void note_once(Table& table, const std::string& note) {
  if (!std::ranges::contains(table.notes, note)) table.notes.push_back(note);
}

}  // namespace

void add_range(Table& table, std::string_view name, Bounds bounds) {
  if (name.empty()) fail("a tensor's name is empty");
  if (!(bounds.low <= bounds.high) || std::isinf(static_cast<float>(bounds.magnitude())))
    fail("{:?} has no valid range: {:g} to {:g}", name, bounds.low, bounds.high);
  if (!table.ranges.insert_or_assign(std::string(name), bounds).second)
    note_once(table, "Some tensors are listed twice. The last entry counts.");
}

Bounds parse_range(std::string_view text, Table& table) {
  const double range = parse_decimal(text);
  if (range < 0) {
    note_once(table,
              "Some ranges are negative: this ONNX Runtime wrote each tensor's highest value and not its largest "
              "magnitude, so other ranges may be too small. Use its calibration.json, which has both bounds.");
  }
  return {-std::abs(range), std::abs(range)};
}

// Nine digits bring back the same float scale. ONNX Runtime's reader throws on a subnormal number.
std::string range_text(const Bounds& bounds) {
  return fmt::format("{:.9g}", bounds.magnitude() < std::numeric_limits<float>::min() ? 0 : bounds.magnitude());
}

Table parse_lines(std::string_view text, const fs::path& file) {
  Table table{.format = TableFormat::text};
  for (const auto [index, part] : text | std::views::split('\n') | std::views::enumerate) {
    const std::string_view line = trimmed(std::string_view(part));
    if (line.empty()) continue;
    try {
      if (table.format == TableFormat::tensorrt) {
        read_scale(line, table);
      } else if (table.ranges.empty() && line.starts_with("TRT-")) {
        read_header(line, table);
      } else {
        read_range(line, table);
      }
    } catch (const Error& problem) {
      fail("{}: line {}: {}. Correct the line, or calibrate again.", file.string(), index + 1, problem.what());
    }
  }
  return table;
}

std::string tensorrt_cache(const Table& table, const Version& version) {
  const int number = version.major * (version.major < 10 ? 1000 : 10000) + version.minor * 100 + version.patch;
  std::string text = fmt::format("TRT-{}-EntropyCalibration2\n", number);
  for (const auto& [name, bounds] : table.ranges)
    text += fmt::format("{}: {:08x}\n", on_one_line(name), std::bit_cast<uint32_t>(bounds.scale()));
  return text;
}

std::string text_table(const Table& table) {
  std::string text;
  for (const auto& [name, bounds] : table.ranges) text += fmt::format("{} {}\n", on_one_line(name), range_text(bounds));
  return text;
}

}  // namespace tare
