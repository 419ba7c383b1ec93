// Samples from ONNX test data: a folder with input_0.pb, input_1.pb, ... is one sample, and so is any other .pb file.
#include <algorithm>
#include <charconv>

#include "data/conform.h"
#include "data/source.h"
#include "model/io.h"

namespace tare {
namespace {

std::optional<size_t> input_number(const fs::path& path) {
  constexpr std::string_view prefix = "input_";
  const std::string stem = path.stem();
  if (!stem.starts_with(prefix)) return std::nullopt;
  size_t number = 0;
  const auto [end, problem] = std::from_chars(stem.data() + prefix.size(), stem.data() + stem.size(), number);
  return problem == std::errc{} && *end == '\0' ? std::optional(number) : std::nullopt;
}

// A tensor belongs to the input whose name it carries, or else to the one that its file's number counts to.
Sample read_set(const std::vector<fs::path>& files, const std::vector<Value>& inputs,
                const std::vector<Value>& all_inputs) {
  Sample sample;
  Names present;
  for (const fs::path& file : files) {
    auto [name, tensor] = parse_tensor(read_file(file), file);
    const size_t number = input_number(file).value_or(all_inputs.size());
    if (files.size() == 1 && inputs.size() == 1) name = inputs[0].name;
    if (!std::ranges::contains(all_inputs, name, &Value::name) && number < all_inputs.size()) {
      name = all_inputs[number].name;
    }
    present.push_back(name);
    const auto input = std::ranges::find(inputs, name, &Value::name);
    if (input != inputs.end()) sample[name] = conform(std::move(tensor), *input, file);
  }
  for (const Value& input : inputs) {
    if (!sample.contains(input.name)) missing_array(files[0].parent_path(), input, present);
  }
  return sample;
}

}  // namespace

Source proto_source(const Listing& listing, const std::vector<Value>& inputs, const std::vector<Value>& all_inputs) {
  const auto sets = std::make_shared<std::vector<std::vector<fs::path>>>();
  for (const fs::path& file : listing.files) {
    // Numbers past the model's inputs, in one folder, count samples instead.
    const bool continues = !sets->empty() && input_number(file) && input_number(sets->back()[0]) &&
                           sets->back()[0].parent_path() == file.parent_path() &&
                           sets->back().size() < all_inputs.size() && inputs.size() > 1;
    (continues ? sets->back() : sets->emplace_back()).push_back(file);
  }
  Source source = file_source(listing);
  if (sets->size() != source.size) source.keys.clear();
  source.size = sets->size();
  source.label = [sets](size_t index) {
    const std::vector<fs::path>& files = sets->at(index);
    return (files.size() == 1 ? files[0] : files[0].parent_path()).string();
  };
  source.load = [sets, inputs, all_inputs](size_t index) { return read_set(sets->at(index), inputs, all_inputs); };
  for (const Value& input : inputs) source.preprocessing.push_back(input.name + ": ONNX tensors, as they are");
  return source;
}

}  // namespace tare
