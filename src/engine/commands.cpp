#include "engine/commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <ranges>

#include "base/fail.h"
#include "run/samples.h"

namespace tare {
namespace {

// trtexec splits its lists at commas, and reads a name with a colon only between single quotes.
std::string list_name(const std::string& name) {
  if (name.find_first_of(",'") != std::string::npos) {
    fail("trtexec cannot be given the name \"{}\", which holds a comma or a quote. Rename it, or build from Python.",
         name);
  }
  return name.contains(':') ? "'" + name + "'" : name;
}

bool is_strongly_typed(const BuildRecipe& recipe) { return !recipe.int8 && !recipe.fp16 && recipe.version.major >= 9; }

Names python_table_reader(const BuildRecipe& recipe) {
  return {"class Table(trt.IInt8EntropyCalibrator2):",
          "    def get_batch_size(self): return 1",
          "    def get_batch(self, names): return None",
          fmt::format("    def read_calibration_cache(self): return open({:?}, \"rb\").read()", recipe.table.string()),
          "    def write_calibration_cache(self, cache): pass",
          "config.int8_calibrator = table = Table()"};
}

}  // namespace

BuildRecipe make_recipe(const Model& model, const std::filesystem::path& path, const Platform& platform,
                        ShapeRanges shapes, const std::filesystem::path& table, bool fp16) {
  BuildRecipe recipe{
      .model = path, .engine = path, .table = table, .version = platform.version, .shapes = std::move(shapes)};
  recipe.engine.replace_extension(".engine");
  bool quantized = false;
  bool half = std::ranges::any_of(model.constants, [](const auto& entry) { return entry.second.type == DType::f16; });
  for_each_node(model.graph, [&](const Node& node) {
    quantized |= node.op == "DequantizeLinear";
    half |= node.is("Cast") && node.integer("to", 0) == static_cast<int>(DType::f16);
  });
  if (!table.empty() && quantized) {
    fail("{} has Q/DQ nodes, which cannot be combined with a table. Leave out the table.", path.string());
  }
  if (!platform.before({11})) {
    if (!table.empty()) fail("{} reads no calibration table. Use tare quantize instead.", platform.name());
    return recipe;
  }
  const auto pinned = model.metadata.find(fp32_nodes_key);
  const bool for_8 = pinned != model.metadata.end();
  const bool own =
      std::ranges::any_of(model.metadata, [](const auto& entry) { return entry.first.starts_with("tare."); });
  if (!platform.before({9}) && !fp16 && !for_8 && table.empty() && (own || half || !quantized)) return recipe;
  recipe.int8 = quantized || !table.empty();
  recipe.fp16 = fp16 || recipe.int8 || half || for_8;
  if (for_8) recipe.fp32_nodes = pinned->second | std::views::split('\n') | std::ranges::to<Names>();
  std::erase(recipe.fp32_nodes, "");
  return recipe;
}

ShapeRanges shape_ranges(const std::vector<Value>& inputs, const std::map<std::string, std::vector<Shape>>& seen) {
  ShapeRanges ranges;
  for (const Value& input : inputs) {
    if (!is_dynamic(input) || !seen.contains(input.name)) continue;
    std::map<Shape, size_t> counts;
    for (const Shape& shape : seen.at(input.name)) ++counts[shape];
    const Shape& commonest =
        std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    ShapeRange& range = ranges[input.name] = {commonest, commonest, commonest};
    for (const Shape& shape : counts | std::views::keys) {
      std::ranges::transform(range.min, shape, range.min.begin(), std::ranges::min);
      std::ranges::transform(range.max, shape, range.max.begin(), std::ranges::max);
    }
  }
  return ranges;
}

ShapeRanges shape_ranges(const std::vector<Value>& inputs, const Dataset& data, const Runtime& runtime,
                         Names* skipped) {
  if (std::ranges::none_of(inputs, is_dynamic)) return {};
  std::map<std::string, std::vector<Shape>> seen;
  const Samples samples{data, std::views::iota(size_t{0}, data.size) | std::ranges::to<std::vector>()};
  for_each_sample(samples, samples.fit, runtime, "reading shapes", [&](size_t, const Sample& sample) -> Merge {
    return [&, sample] {
      for (const auto& [name, tensor] : sample) seen[name].push_back(tensor.shape);
    };
  });
  if (skipped != nullptr && data.size > 0) *skipped = skipped_messages(samples);
  return shape_ranges(inputs, seen);
}

std::string shapes_option(const char* option, const ShapeRanges& shapes, Shape ShapeRange::* which) {
  Names entries;
  for (const auto& [name, range] : shapes) {
    entries.push_back(fmt::format("{}:{}", list_name(name), fmt::join(range.*which, "x")));
  }
  return fmt::format("{}={}", option, fmt::join(entries, ","));
}

Names trtexec_command(const BuildRecipe& recipe) {
  Names words{recipe.rtx ? "tensorrt_rtx" : "trtexec", "--onnx=" + recipe.model.string()};
  if (is_strongly_typed(recipe) && recipe.version.major < 11) words.emplace_back("--stronglyTyped");
  if (recipe.int8) words.emplace_back("--int8");
  if (recipe.fp16) words.emplace_back("--fp16");
  if (!recipe.table.empty()) words.push_back("--calib=" + recipe.table.string());
  Names pins;
  for (const std::string& name : recipe.fp16_nodes) pins.push_back(list_name(name) + ":fp16");
  for (const std::string& name : recipe.fp32_nodes) pins.push_back(list_name(name) + ":fp32");
  if (!pins.empty()) {
    words.emplace_back("--precisionConstraints=obey");
    words.push_back(fmt::format("--layerPrecisions={}", fmt::join(pins, ",")));
  }
  if (!recipe.shapes.empty()) {
    words.push_back(shapes_option("--minShapes", recipe.shapes, &ShapeRange::min));
    words.push_back(shapes_option("--optShapes", recipe.shapes, &ShapeRange::opt));
    words.push_back(shapes_option("--maxShapes", recipe.shapes, &ShapeRange::max));
  }
  words.push_back("--saveEngine=" + recipe.engine.string());
  return words;
}

Names python_builder(const BuildRecipe& recipe) {
  const char* flag = recipe.version.major < 9                                 ? "EXPLICIT_BATCH"
                     : is_strongly_typed(recipe) && recipe.version.major < 11 ? "STRONGLY_TYPED"
                                                                              : nullptr;
  Names lines{fmt::format("import tensorrt{} as trt", recipe.rtx ? "_rtx" : ""),
              "logger = trt.Logger()",
              "builder = trt.Builder(logger)",
              fmt::format("network = builder.create_network({})",
                          flag != nullptr ? fmt::format("1 << int(trt.NetworkDefinitionCreationFlag.{})", flag) : "0"),
              "parser = trt.OnnxParser(network, logger)",
              fmt::format("assert parser.parse_from_file({:?}), parser.get_error(0)", recipe.model.string()),
              "config = builder.create_builder_config()"};
  if (recipe.int8) lines.emplace_back("config.set_flag(trt.BuilderFlag.INT8)");
  if (recipe.fp16) lines.emplace_back("config.set_flag(trt.BuilderFlag.FP16)");
  if (!recipe.table.empty()) lines.append_range(python_table_reader(recipe));
  if (!recipe.fp16_nodes.empty() || !recipe.fp32_nodes.empty())
    lines.append_range(Names{"config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)", "for layer in network:"});
  for (const auto& [nodes, bits] : {std::pair{&recipe.fp16_nodes, 16}, {&recipe.fp32_nodes, 32}}) {
    if (!nodes->empty())
      lines.push_back(fmt::format("    if layer.name in {}: layer.precision = trt.float{}", *nodes, bits));
  }
  if (!recipe.shapes.empty()) lines.emplace_back("profile = builder.create_optimization_profile()");
  for (const auto& [name, range] : recipe.shapes) {
    lines.push_back(fmt::format("profile.set_shape({:?}, {}, {}, {})", name, range.min, range.opt, range.max));
  }
  if (!recipe.shapes.empty()) lines.emplace_back("config.add_optimization_profile(profile)");
  lines.emplace_back("engine = builder.build_serialized_network(network, config)");
  lines.push_back(fmt::format("open({:?}, \"wb\").write(engine)", recipe.engine.string()));
  return lines;
}

std::string shell_join(const Names& words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-+=/.,:@%").contains(c);
  };
  const auto quoted = [&](const std::string& word) {
    if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
    std::string text = "'";
    for (const char c : word) text += c == '\'' ? "'\\''" : std::string(1, c);
    return text + "'";
  };
  return fmt::format("{}", fmt::join(words | std::views::transform(quoted), " "));
}

}  // namespace tare
