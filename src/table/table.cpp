// `tare table`: reading by content, converting, merging and comparing.
#include "table/table.h"

#include <ranges>

#include "base/fail.h"
#include "data/listing.h"
#include "model/io.h"
#include "table/formats.h"
#include "table/from_model.h"
#include "table/statistics.h"

namespace tare {
namespace {

// `float_model` is set if the file is a Q/DQ model.
Table read_any(const fs::path& file, const TableOptions& options, std::optional<Model>& float_model) {
  std::string bytes = read_file(file);
  std::string_view text = bytes;
  if (is_statistics(text)) return table_from(parse_statistics(text, file), options.method);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    fail("{}: is UTF-16, which neither TensorRT nor ONNX Runtime reads. Save it as UTF-8.", file.string());
  // FlatBuffers begin with a small offset, and ONNX models with the tag of their IR version.
  if (text.size() > 3 && text[3] == '\0' && text[2] == '\0') return parse_flatbuffers(text, file);
  if (text.starts_with('\x08')) {
    auto [model, table] = take_scales_out(parse_model(std::move(bytes), file), options.runtime);
    float_model = std::move(model);
    return table;
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  // A text table's first name may begin with a brace too.
  const size_t first = text.find_first_not_of(" \t\r\n");
  const bool is_json = first != std::string::npos && text[first] == '{' &&
                       std::string_view("\"'} \t\r\n").contains(text.substr(first + 1, 1));
  return is_json ? parse_json_table(text, file) : parse_lines(text, file);
}

Table read_some(const fs::path& path, const TableOptions& options, std::optional<Model>& float_model) {
  Table table = read_any(table_file(path), options, float_model);
  if (table.ranges.empty()) fail("{}: holds no tensor. Calibrate again.", path.string());
  return table;
}

void join(std::vector<std::string>& names, const std::vector<std::string>& more) {
  for (const std::string& name : more) {
    if (!std::ranges::contains(names, name)) names.push_back(name);
  }
}

void widen(Table& table, const Table& other, const fs::path& path) {
  if (!table.weights.empty() && !other.weights.empty() && table.weights != other.weights)
    fail("{}: was made for other weights than the tables before it. Merge only tables of one model.", path.string());
  if (table.weights.empty()) table.weights = other.weights;
  for (const auto& [name, bounds] : other.ranges) {
    Bounds& merged = table.ranges.emplace(name, bounds).first->second;
    merged = widest(merged, bounds);
  }
  join(table.fp16_nodes, other.fp16_nodes);
  join(table.fp32_nodes, other.fp32_nodes);
  join(table.notes, other.notes);
}

std::string serialize(const Table& table, const TableOptions& options) {
  switch (options.format.value_or(table.format)) {
    case TableFormat::flatbuffers:
      return flatbuffers_table(table);
    case TableFormat::text:
      return text_table(table);
    case TableFormat::json:
      return json_table(table);
    case TableFormat::tensorrt:
      if (const auto version = header_version(options.tensorrt_version, options.runtime, table.tensorrt_version))
        return tensorrt_cache(table, *version);
      fail("no trtexec of version 8 to 10 is installed. {}.", why_no_header);
    default:
      fail("say which format to write: --to tensorrt, flatbuffers, text or json.");
  }
}

// Whether the extension is that of another format. TensorRT and ONNX Runtime both call their lines ".cache".
bool misleads(const fs::path& output, TableFormat format) {
  using enum TableFormat;
  const std::string extension = lower_extension(output);
  return (extension == ".json" && format != json) || (extension == ".flatbuffers" && format != flatbuffers) ||
         (extension == ".cache" && format != tensorrt && format != text) ||
         (extension == ".tare" && format != statistics);
}

// None unless all the files are statistics.
std::optional<Statistics> merged_statistics(std::span<const fs::path> files) {
  std::optional<Statistics> sum;
  for (const fs::path& file : files) {
    const std::string bytes = read_file(file);
    if (!is_statistics(bytes)) return {};
    if (sum) merge(*sum, parse_statistics(bytes, file), file);
    if (!sum) sum = parse_statistics(bytes, file);
  }
  return sum;
}

}  // namespace

fs::path table_file(const fs::path& path) {
  if (!fs::is_directory(path)) return path;
  const bool is_shard = !fs::exists(path / "calibration.json") && fs::exists(statistics_file(path));
  return is_shard ? statistics_file(path) : path / "calibration.json";
}

Table read_table(const fs::path& path, const TableOptions& options) {
  std::optional<Model> float_model;
  return read_some(path, options, float_model);
}

TableFiles convert_tables(const std::vector<fs::path>& inputs, const fs::path& output, const TableOptions& options) {
  if (inputs.empty()) fail("there is no table to read. Give one or more.");
  std::optional<Model> float_model;
  auto read = inputs | std::views::transform(table_file) | std::ranges::to<std::vector>();
  const std::optional<Statistics> statistics = merged_statistics(read);
  Table table = statistics ? table_from(*statistics, options.method) : read_some(inputs[0], options, float_model);
  for (size_t i = 1; i < inputs.size() && !statistics; ++i)
    widen(table, read_some(inputs[i], options, float_model), inputs[i]);
  if (options.method != Method::automatic && !statistics)
    fail("--method needs statistics, since a table's ranges are chosen already. Give statistics.tare.");
  if (!float_model && !options.float_model.empty()) fail("--float-model needs a Q/DQ model as input. Leave it out.");

  if (float_model) read.append_range(float_model->files);
  check_output(output, read);
  const bool stays_statistics = statistics && options.format.value_or(table.format) == TableFormat::statistics;
  if (stays_statistics && options.method != Method::automatic)
    fail("--method turns statistics into a table. Say which: --to tensorrt, flatbuffers, text or json.");
  const std::string bytes = stays_statistics ? statistics_bytes(*statistics) : serialize(table, options);
  TableFiles written{{output}, table.ranges.size(), table.notes};
  if (!options.format && misleads(output, table.format))
    written.notes.emplace_back("it has the input's format, whatever its name suggests. --to chooses another.");
  if (float_model) {
    const fs::path beside = fs::path(output).replace_extension(".float.onnx");
    written.files.push_back(options.float_model.empty() ? beside : options.float_model);
    if (fs::weakly_canonical(written.files[1]) == fs::weakly_canonical(output))
      fail("{}: cannot hold both the table and the model. Choose another name.", output.string());
    check_output(written.files[1], read);
    save_model(*float_model, written.files[1]);
  }
  write_file(output, bytes);
  return written;
}

bool TableDiff::within(double tolerance) const {
  return only_first.empty() && only_second.empty() && (changed.empty() || changed[0].factor() <= 1 + tolerance);
}

TableDiff diff_tables(const Table& first, const Table& second) {
  TableDiff diff;
  for (const auto& [name, bounds] : first.ranges) {
    const auto other = second.ranges.find(name);
    if (other == second.ranges.end()) {
      diff.only_first.push_back(name);
    } else if (other->second.scale() == bounds.scale()) {
      ++diff.equal;
    } else {
      diff.changed.push_back({name, bounds.magnitude(), other->second.magnitude()});
    }
  }
  for (const std::string& name : second.ranges | std::views::keys) {
    if (!first.ranges.contains(name)) diff.only_second.push_back(name);
  }
  std::ranges::stable_sort(diff.changed, std::greater{}, &TableDiff::Entry::factor);
  return diff;
}

}  // namespace tare
