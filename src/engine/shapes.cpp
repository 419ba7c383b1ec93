#include <algorithm>
#include <charconv>
#include <ranges>

#include "base/fail.h"
#include "engine/trtexec.h"

namespace tare {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" '"), text.size()));
  return text.substr(0, text.find_last_not_of(" '") + 1);
}

Shape parse_shape(std::string_view text, const Value& input) {
  Shape shape;
  for (const auto part : text | std::views::split('x')) {
    int32_t size = -1;
    const auto [end, problem] = std::from_chars(part.begin(), part.end(), size);
    if (end != part.end() || size < 0) fail("'{}' is not a shape. Write it like input:1x3x224x224.", text);
    shape.push_back(size);
  }
  if (!std::ranges::equal(*input.shape, shape,
                          [](int64_t declared, int64_t size) { return declared < 0 || declared == size; })) {
    fail("{} does not fit input '{}', which is {}. Correct the shape.", text, input.name, shape_text(*input.shape));
  }
  return shape;
}

std::map<std::string, Shape> parse_shapes(const std::string& list, const std::vector<Value>& inputs) {
  std::map<std::string, Shape> shapes;
  for (const auto part : list | std::views::split(',')) {
    const std::string_view entry(part);
    const size_t colon = entry.rfind(':');
    const bool named = colon != std::string::npos;
    if (!named && std::ranges::count_if(inputs, is_dynamic) != 1)
      fail("'{}' names no input. Write it like input:1x3x224x224.", entry);
    const auto input = named ? std::ranges::find(inputs, trimmed(entry.substr(0, colon)), &Value::name)
                             : std::ranges::find_if(inputs, is_dynamic);
    if (input == inputs.end() || !input->shape) fail("'{}' names no input of the model. tare check lists them.", entry);
    shapes[input->name] = parse_shape(trimmed(entry.substr(colon + 1)), *input);
  }
  return shapes;
}

Shape bounded(Shape shape, const Shape& bound, bool from_below) {
  for (size_t i = 0; i < bound.size(); ++i)
    shape[i] = from_below ? std::max(shape[i], bound[i]) : std::min(shape[i], bound[i]);
  return shape;
}

}  // namespace

ShapeRanges choose_shapes(const std::vector<Value>& inputs, const TensorRtOptions& options, ShapeRanges seen) {
  auto mins = parse_shapes(options.min_shapes, inputs), opts = parse_shapes(options.opt_shapes, inputs),
       maxes = parse_shapes(options.max_shapes, inputs);
  ShapeRanges ranges;
  for (const Value& input : inputs | std::views::filter(is_dynamic)) {
    ShapeRange range{mins[input.name], opts[input.name], maxes[input.name]};
    const ShapeRange& data = seen[input.name];
    // What is left out gives way to what is given.
    const Shape& usual = !data.opt.empty() ? data.opt : !range.max.empty() ? range.max : range.min;
    if (range.opt.empty() && usual.empty()) {
      fail(
          "input '{}' is dynamic, {}, and trtexec would fix it at size 1. Give --data, or --min-shapes, --opt-shapes "
          "and --max-shapes.",
          input.name, shape_text(*input.shape));
    }
    if (range.opt.empty()) range.opt = bounded(bounded(usual, range.min, true), range.max, false);
    if (range.min.empty()) range.min = bounded(range.opt, data.min, false);
    if (range.max.empty()) range.max = bounded(range.opt, data.max, true);
    if (bounded(range.min, range.opt, false) != range.min || bounded(range.max, range.opt, true) != range.max) {
      fail("the shapes of '{}' do not grow from min {} over opt {} to max {}. Correct them.", input.name,
           shape_text(range.min), shape_text(range.opt), shape_text(range.max));
    }
    ranges[input.name] = range;
  }
  return ranges;
}

}  // namespace tare
