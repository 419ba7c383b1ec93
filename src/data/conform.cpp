#include "data/conform.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/fail.h"

namespace tare {
namespace {

// NaN and infinity have all exponent bits set. Blocks of a fixed length let the compiler vectorize at -O2.
template <class Bits>
bool has_full_exponent(std::span<const Bits> values, Bits exponent) {
  constexpr size_t block = 256;
  const auto full = [exponent](Bits value) { return (value & exponent) == exponent; };
  Bits found = 0;
  for (; values.size() >= block; values = values.subspan(block)) {
    for (size_t index = 0; index < block; ++index) found |= full(values[index]);
  }
  return found != 0 || std::ranges::any_of(values, full);
}

bool is_finite(const Tensor& tensor) {
  switch (tensor.type) {
    case DType::f16:
      return !has_full_exponent<uint16_t>(tensor.values<uint16_t>(), 0x7c00);
    case DType::bf16:
      return !has_full_exponent<uint16_t>(tensor.values<uint16_t>(), 0x7f80);
    case DType::f32:
      return !has_full_exponent<uint32_t>(tensor.values<uint32_t>(), 0x7f800000);
    case DType::f64:
      return !has_full_exponent<uint64_t>(tensor.values<uint64_t>(), uint64_t{0x7ff} << 52);
    default:
      return true;
  }
}

// The integers of a type are those in [first, second). None for a float type.
std::optional<std::pair<double, double>> integer_range(DType type) {
  const double count = std::ldexp(1, static_cast<int>(8 * byte_count(type, 1)));
  using enum DType;
  if (type == boolean) return {{0, 2}};
  if (type == u8 || type == u16 || type == u32 || type == u64) return {{0, count}};
  if (type == i8 || type == i16 || type == i32 || type == i64) return {{-count / 2, count / 2}};
  return std::nullopt;
}

Tensor convert(const Tensor& tensor, const Value& input, const std::string& label) {
  if (const auto range = integer_range(input.type)) {
    const Tensor wide = cast(tensor, DType::f64);
    for (const double value : wide.values<double>()) {
      if (value == std::floor(value) && value >= range->first && value < range->second) continue;
      fail("{}: holds the {} value {:g}, which does not fit the input {}. Give data of the input's type.", label,
           type_name(tensor.type), value, input_text(input));
    }
  }
  Tensor converted = cast(tensor, input.type);
  if (!is_finite(converted)) {
    fail("{}: holds values too large for the input {}. Check the data's scale.", label, input_text(input));
  }
  return converted;
}

[[noreturn]] void wrong_shape(const Shape& shape, const Value& input, const std::string& label) {
  const char* remedy = "Give arrays of the input's shape";
  if (shape.size() >= 3) {
    Shape channels_first = shape, channels_last = shape;
    std::rotate(channels_first.end() - 3, channels_first.end() - 1, channels_first.end());
    std::rotate(channels_last.end() - 3, channels_last.end() - 2, channels_last.end());
    if (fitted_shape(channels_first, input)) remedy = "Transpose it so that the channels come before height and width";
    if (fitted_shape(channels_last, input)) remedy = "Transpose it so that the channels come last";
  }
  fail("{}: the shape {} does not fit the input {}. {}.", label, shape_text(shape), input_text(input), remedy);
}

}  // namespace

std::optional<Shape> fitted_shape(Shape shape, const Value& input) {
  if (!input.shape) return shape;
  const Shape& declared = *input.shape;
  while (shape.size() > declared.size() && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() > declared.size()) return std::nullopt;
  shape.insert(shape.begin(), declared.size() - shape.size(), 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (declared[axis] >= 0 && shape[axis] != declared[axis] && (axis > 0 || shape[0] != 1)) return std::nullopt;
  }
  return shape;
}

std::optional<size_t> stacked_rows(const std::vector<Shape>& shapes, const std::vector<Value>& inputs, bool alone) {
  std::optional<size_t> rows;
  bool fits = true, fills_batch = false;
  for (const auto& [shape, input] : std::views::zip(shapes, inputs)) {
    fits &= fitted_shape(shape, input).has_value();
    if (shape.empty()) continue;
    const bool row_fits = fitted_shape({shape.begin() + 1, shape.end()}, input).has_value();
    if (!row_fits || element_count(shape) == 0 || rows.value_or(shape[0]) != shape[0]) return std::nullopt;
    rows = shape[0];
    fills_batch |= input.shape && shape.size() > 1 && input.shape->size() == shape.size() && input.shape->front() < 0;
  }
  return !fits || (alone && fills_batch) ? rows : std::nullopt;
}

Tensor conform(Tensor tensor, const Value& input, const std::string& label) {
  if (byte_count(input.type, 1) == 0) {
    fail("{}: the input '{}' takes text or a sequence. Export the model with numeric tensors as inputs.", label,
         input.name);
  }
  const std::optional<Shape> shape = fitted_shape(tensor.shape, input);
  if (!shape) wrong_shape(tensor.shape, input, label);
  tensor.shape = *shape;
  if (!is_finite(tensor)) {
    fail("{}: the data for '{}' holds NaN or infinity. Mend or remove this sample.", label, input.name);
  }
  return tensor.type == input.type ? tensor : convert(tensor, input, label);
}

bool takes_integers(const Value& input) { return integer_range(input.type).has_value(); }

std::string input_text(const Value& input) {
  return fmt::format("'{}' {} {}", input.name, type_name(input.type),
                     input.shape ? shape_text(*input.shape) : "of any shape");
}

std::string input_names(const std::vector<Value>& inputs) {
  return fmt::format("'{}'", fmt::join(inputs | std::views::transform(&Value::name), "', '"));
}

void missing_array(const std::string& label, const Value& input, const Names& present) {
  fail("{}: has no array for the input {}; it holds {}. Name each array after its input.", label, input_text(input),
       present.empty() ? "none" : fmt::format("'{}'", fmt::join(present, "', '")));
}

}  // namespace tare
