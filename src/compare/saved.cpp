#include "compare/saved.h"

#include <absl/strings/escaping.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "data/listing.h"
#include "data/stored_array.h"
#include "report/words.h"

namespace tare {
namespace {

using Json = nlohmann::json;

// Polygraphy writes an array as {"array": an .npy file in base 64}. Each such text becomes its place in the file.
Json skeleton_of(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail("{}: cannot read: {}. Check the path.", path.string(), std::strerror(errno));
  bool is_array = false;
  return Json::parse(file, [&](int depth, Json::parse_event_t event, Json& part) {
    if (depth > 16) fail("{}: is nested too deeply. Give a file that Polygraphy or trtexec saved.", path.string());
    if (event == Json::parse_event_t::key) is_array = part == "array";
    if (event == Json::parse_event_t::value && is_array && part.is_string()) {
      const size_t length = part.get_ref<const std::string&>().size();
      part = {static_cast<size_t>(file.tellg()) - 1 - length, length};
    }
    return true;
  });
}

Tensor array_at(const fs::path& path, size_t offset, size_t length, const std::string& name) {
  const std::string label = fmt::format("{}: '{}'", path.string(), name);
  if (length > fs::file_size(path)) fail("{} is cut short. Save the file again.", label);
  std::string text(length, '\0'), bytes;
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(offset).read(text.data(), length) || !absl::Base64Unescape(text, &bytes))
    fail("{} is not in base 64. Save the file again.", label);
  const ReadBytes read = [&](uint64_t from, std::span<char> into) {
    if (from > bytes.size() || into.size() > bytes.size() - from) fail("{} is cut short. Save the file again.", label);
    bytes.copy(into.data(), into.size(), from);
  };
  return read_array(with_header({.label = label, .open = [&] { return read; }}, bytes.size()));
}

Saved from_polygraphy(const fs::path& path) {
  const Json all = skeleton_of(path);
  const bool results = all.is_object();
  std::vector<std::map<std::string, std::array<size_t, 2>>> places;
  for (const Json& sample : results ? all.at("lst").at(all.at("lst").size() - 1).at(1) : all) {
    auto& arrays = places.emplace_back();
    for (const auto& [name, entry] : (results ? sample.at("outputs") : sample).items())
      arrays[name] = (results ? entry.at("values") : entry).at("array");
  }
  const auto load = [path, places](size_t index) {
    Sample sample;
    for (const auto& [name, place] : places[index]) sample[name] = array_at(path, place[0], place[1], name);
    return sample;
  };
  return {places.size(), load, {path}};
}

// trtexec prints nan and inf bare, which is no JSON.
std::string with_quoted_words(const std::string& text) {
  std::string result;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::string_view rest = std::string_view(text).substr(i);
    const size_t sign = text[i] == '-' ? 1 : 0;
    if (!in_string && (rest.substr(sign).starts_with("nan") || rest.substr(sign).starts_with("inf"))) {
      result += fmt::format("\"{}\"", rest.substr(0, sign + 3));
      i += sign + 2;
      continue;
    }
    result += text[i];
    if (text[i] == '"') in_string = !in_string;
    if (in_string && rest.size() > 1 && text[i] == '\\') result += text[++i];
  }
  return result;
}

// [{"name": "y", "dimensions": "1x1000", "values": [...]}, ...], of one sample.
Saved from_trtexec(const fs::path& path) {
  Sample sample;
  for (const Json& entry : Json::parse(with_quoted_words(read_file(path, 16)))) {
    std::vector<float> values;
    for (const Json& value : entry.at("values"))
      values.push_back(value.is_string() ? std::strtof(value.get<std::string>().c_str(), nullptr) : value.get<float>());
    const Shape flat{std::ssize(values)};  // the model knows the shape
    sample[entry.at("name")] = make_tensor(flat, std::move(values));
  }
  return {1, [sample](size_t) { return sample; }, {path}};
}

bool is_from_trtexec(const fs::path& path) {
  std::string start(4096, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.contains("\"dimensions\"") && start.contains("\"name\"");
}

}  // namespace

Saved open_saved(const fs::path& path) {
  if (lower_extension(path) != ".json") {
    std::error_code problem;
    if (!fs::exists(path, problem)) fail("{}: does not exist. Check the path.", path.string());
    const std::vector<fs::path> files = list_files({path}).files;
    if (lower_extension(files[0]) != ".npz")
      fail("{}: holds no named outputs. Give a .json or .npz file, or a folder of .npz files.", path.string());
    return {files.size(), [files](size_t index) { return read_npz(files[index]); }, files};
  }
  try {
    Saved saved = is_from_trtexec(path) ? from_trtexec(path) : from_polygraphy(path);
    if (saved.size == 0) fail("{}: holds no samples. Save the file again.", path.string());
    return saved;
  } catch (const Json::exception& problem) {
    fail(
        "{}: is not what Polygraphy's --save-inputs or --save-outputs, or trtexec's --exportOutput, writes ({}). Save "
        "it again.",
        path.string(), std::string_view(problem.what()).substr(0, 200));
  }
}

void save_inputs(const Dataset& samples, size_t most, const fs::path& path) {
  const Staging staging(path);
  std::ofstream file(staging.path(), std::ios::binary);
  for (size_t i = 0; i < samples.size && (most == 0 || i < most); ++i) {
    Json sample;
    for (const auto& [name, tensor] : samples.load(i))
      sample[name] = {{"array", absl::Base64Escape(npy_bytes(tensor))}, {"polygraphy_class", "ndarray"}};
    file << (i == 0 ? "[" : ",") << dump(sample);
  }
  if (!(file << "]\n").flush()) fail("{}: cannot write: {}. Free some space.", path.string(), std::strerror(errno));
  staging.commit();
}

}  // namespace tare
