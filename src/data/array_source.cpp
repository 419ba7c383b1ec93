// Samples from .npy and .npz files. A file is one sample or a stack of them, which only its shapes can tell.
#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "data/conform.h"
#include "data/source.h"
#include "data/stored_array.h"

namespace tare {
namespace {

// One file's arrays, in the order of the inputs.
using Arrays = std::vector<StoredArray>;

Arrays open_arrays(const fs::path& path, const std::vector<Value>& inputs, bool named) {
  if (lower_extension(path) == ".npy") {
    if (inputs.size() == 1) return {open_npy(path)};
    fail("{}: holds one array, but the model needs {}. Give --data NAME=PATH for each, or use .npz files.",
         path.string(), input_names(inputs));
  }
  Names present;
  const auto found = open_npz(path, [&](const std::string& name) {
    present.push_back(name);
    return std::ranges::contains(inputs, name, &Value::name);
  });
  // numpy.savez(file, x) calls its array arr_0.
  if (found.empty() && inputs.size() == 1 && present.size() == 1 && (named || present[0] == "arr_0")) {
    return {open_npz(path, [](const std::string&) { return true; }).begin()->second};
  }
  Arrays arrays;
  for (const Value& input : inputs) {
    if (!found.contains(input.name)) missing_array(path, input, present);
    arrays.push_back(found.at(input.name));
  }
  return arrays;
}

std::vector<Shape> shapes_of(const Arrays& arrays) {
  return arrays | std::views::transform(&StoredArray::shape) | std::ranges::to<std::vector>();
}

Sample read_sample(const Arrays& arrays, std::optional<size_t> row, const std::vector<Value>& inputs,
                   const std::string& label) {
  Sample sample;
  for (const auto& [array, input] : std::views::zip(arrays, inputs)) {
    const bool whole = !row || array.shape.empty();
    sample[input.name] = conform(whole ? read_array(array) : read_rows(array, *row, 1), input, label);
  }
  return sample;
}

struct StackFile {
  fs::path path;
  size_t first = 0;  // the number of its first sample
  bool stacked = false;
  Arrays arrays;  // empty if the file is unreadable, which `load` then reports
};

// Numbers the rows of all files.
void index_rows(Source& source, const std::vector<Value>& inputs, bool named) {
  const auto files = std::make_shared<std::vector<StackFile>>();
  source.size = 0;
  source.keys.clear();
  for (const fs::path& path : source.files) {
    StackFile& file = files->emplace_back(path, source.size);
    std::optional<size_t> rows;
    try {
      file.arrays = open_arrays(path, inputs, named);
      rows = stacked_rows(shapes_of(file.arrays), inputs, true);
    } catch (const Error&) {
      file.arrays.clear();
    }
    file.stacked = rows.has_value();
    // Many small stacks are unpacked row by row instead, for each temporary file stays open.
    constexpr size_t max_unpacked_files = 64;
    if (rows && source.files.size() * inputs.size() <= max_unpacked_files) {
      for (StoredArray& array : file.arrays) array = with_fast_rows(array);
    }
    source.size += rows.value_or(1);
  }
  const auto file_of = [files](size_t index) -> const StackFile& {
    return *std::prev(std::ranges::upper_bound(*files, index, {}, &StackFile::first));
  };
  source.label = [file_of](size_t index) {
    const StackFile& file = file_of(index);
    return file.stacked ? fmt::format("{} row {}", file.path.string(), index - file.first) : file.path.string();
  };
  source.load = [file_of, inputs, named, label = source.label](size_t index) {
    const StackFile& file = file_of(index);
    return read_sample(file.arrays.empty() ? open_arrays(file.path, inputs, named) : file.arrays,
                       file.stacked ? std::optional(index - file.first) : std::nullopt, inputs, label(index));
  };
}

Arrays first_readable(const std::vector<fs::path>& files, const std::vector<Value>& inputs, bool named) {
  for (const fs::path& path : files | std::views::take(probed_samples)) {
    try {
      return open_arrays(path, inputs, named);
    } catch (const Error&) {
      continue;
    }
  }
  return open_arrays(files[0], inputs, named);
}

}  // namespace

Source array_source(const Listing& listing, const std::vector<Value>& inputs, bool named) {
  Source source = file_source(listing);
  const Arrays first = first_readable(listing.files, inputs, named);
  const bool stacked = stacked_rows(shapes_of(first), inputs, listing.files.size() == 1).has_value();
  if (stacked) {
    index_rows(source, inputs, named);
  } else {
    source.load = [inputs, named, label = source.label](size_t index) {
      const std::string path = label(index);
      return read_sample(open_arrays(path, inputs, named), std::nullopt, inputs, path);
    };
  }
  for (const auto& [array, input] : std::views::zip(first, inputs)) {
    const std::string change = fmt::format("converted to {} but not scaled", type_name(input.type));
    source.preprocessing.push_back(fmt::format("{}: {} {}, {}", input.name, type_name(array.type),
                                               stacked ? "rows of a stack" : "arrays",
                                               array.type == input.type ? "as they are" : change));
  }
  return source;
}

}  // namespace tare
