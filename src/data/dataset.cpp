#include <algorithm>
#include <ranges>

#include "base/fail.h"
#include "data/conform.h"
#include "data/source.h"

namespace tare {
namespace {

// Both NAME and PATH may hold '=', so only the model's names can split NAME=PATH. A path that exists is never split.
DataSource resolve(DataSource source, const std::vector<Value>& inputs) {
  const std::string text = source.path;
  std::error_code ignored;
  if (source.input.empty() && text.contains('=') && !fs::exists(source.path, ignored)) {
    for (const Value& input : inputs) {
      if (text.starts_with(input.name + "=") && input.name.size() > source.input.size()) source.input = input.name;
    }
    if (source.input.empty()) {
      fail("{}: is no existing path, and starts with no input's name. Give PATH, or NAME=PATH with one of {}.", text,
           input_names(inputs));
    }
    source.path = text.substr(source.input.size() + 1);
  }
  if (!source.input.empty() && !std::ranges::contains(inputs, source.input, &Value::name)) {
    fail("{}: the model has no input '{}'. Use one of {}.", text, source.input, input_names(inputs));
  }
  return source;
}

struct Group {
  std::vector<Value> inputs;
  bool named = false;
  Listing listing;
};

// The inputs that were named, each alone, and all others together.
std::vector<Group> group_sources(const Data& data, const std::vector<Value>& inputs) {
  std::map<std::string, std::vector<fs::path>> paths;
  for (const DataSource& given : data.sources) {
    const DataSource source = resolve(given, inputs);
    paths[source.input].push_back(source.path);
  }
  std::vector<Group> groups;
  std::vector<Value> others;
  for (const Value& input : inputs) {
    if (paths.contains(input.name)) {
      groups.push_back({{input}, true, list_files(paths.at(input.name))});
    } else {
      others.push_back(input);
    }
  }
  if (paths.contains("") && others.empty()) {
    fail("{}: every input already has its own data. Remove this one.", paths.at("")[0].string());
  }
  if (others.empty()) return groups;
  if (!paths.contains("")) fail("No data for {0}. Add --data {1}=PATH.", input_names(others), others[0].name);
  groups.push_back({others, false, list_files(paths.at(""))});
  return groups;
}

Source open_source(const Group& group, const ImageOptions& options, const std::vector<Value>& all_inputs) {
  const Listing& listing = group.listing;
  if (listing.kind == FileKind::image && group.inputs.size() > 1) {
    fail("{}: an image serves one input, but the model needs {}. Give --data NAME=PATH for each.",
         listing.files[0].string(), input_names(group.inputs));
  }
  Source source = listing.kind == FileKind::image   ? image_source(listing, group.inputs[0], options)
                  : listing.kind == FileKind::array ? array_source(listing, group.inputs, group.named)
                                                    : proto_source(listing, group.inputs, all_inputs);
  source.files.append_range(listing.lists);
  if (listing.strays > 0) source.preprocessing[0] += fmt::format("; files of other kinds ignored: {}", listing.strays);
  return source;
}

Dataset caller_source(const Data& data, const std::vector<Value>& inputs) {
  Dataset dataset{.size = data.count, .label = [](size_t index) { return fmt::format("sample {}", index); }};
  dataset.load = [load = data.load, label = dataset.label, inputs](size_t index) {
    const Sample given = load(index);
    Sample sample;
    for (const Value& input : inputs) {
      if (!given.contains(input.name)) {
        missing_array(label(index), input, given | std::views::keys | std::ranges::to<Names>());
      }
      sample[input.name] = conform(given.at(input.name), input, label(index));
    }
    return sample;
  };
  for (const Value& input : inputs) dataset.preprocessing.push_back(input.name + ": the caller's arrays, as they are");
  return dataset;
}

}  // namespace

Source file_source(const Listing& listing) {
  Source source;
  source.size = listing.files.size();
  source.files = listing.files;
  const auto names = std::make_shared<const Names>(listing.files.begin(), listing.files.end());
  source.label = [names](size_t index) { return names->at(index); };
  if (listing.from_folders) source.keys = listing.keys;
  return source;
}

Dataset open_dataset(const Data& data, const std::vector<Value>& inputs) {
  if (inputs.empty()) fail("The model has no inputs, so no data can be given to it. Export it with its inputs.");
  const bool from_caller = data.load && data.count > 0;
  if (from_caller && !data.sources.empty()) fail("Both files and samples from the caller were given. Choose one.");
  if (!from_caller && data.sources.empty()) {
    fail("No data for {}. Give real samples with --data: a folder of images or .npz files.", input_names(inputs));
  }
  const std::vector<Group> groups = from_caller ? std::vector<Group>{} : group_sources(data, inputs);
  const auto has_images = [](const Group& group) { return group.listing.kind == FileKind::image; };
  if (data.images != ImageOptions{} && std::ranges::none_of(groups, has_images)) {
    fail(
        "{}: arrays reach the model as they are; --preset, --size, --resize, --channels, --scale, --mean and --std "
        "apply only to images. Drop these options, or give images.",
        from_caller ? "The samples" : groups[0].listing.files[0].string());
  }
  if (from_caller) return fill_batches(caller_source(data, inputs), inputs);
  std::vector<Source> sources;
  for (const Group& group : groups) sources.push_back(open_source(group, data.images, inputs));
  return fill_batches(pair_sources(std::move(sources)), inputs);
}

}  // namespace tare
