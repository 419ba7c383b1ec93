#include "data/noise.h"

#include <cmath>
#include <random>

#include "base/fail.h"

namespace tare {

Sample noise_sample(const std::vector<Value>& inputs, const std::map<std::string, Shape>& shapes) {
  constexpr double most_elements = 1 << 28;
  std::mt19937 random(1);
  Sample sample;
  for (const Value& input : inputs) {
    Shape shape = shapes.contains(input.name) ? shapes.at(input.name) : input.shape.value_or(Shape{});
    double elements = 1;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] < 0) shape[i] = i == 0 ? 1 : 64;
      elements *= static_cast<double>(shape[i]);
    }
    if (elements > most_elements || byte_count(input.type, 1) == 0) {
      fail("cannot make up input '{}' ({} {}). Give it with --data.", input.name, type_name(input.type),
           shape_text(shape));
    }
    const float levels = type_name(input.type).contains("float") ? 0 : input.type == DType::u8 ? 256 : 2;
    std::vector<float> values(element_count(shape));
    for (float& value : values) {
      value = static_cast<float>(random() >> 8) * 0x1p-24F;
      if (levels > 0) value = std::floor(value * levels);
    }
    sample[input.name] = cast(make_tensor(shape, std::move(values)), input.type);
  }
  return sample;
}

Dataset data_or_noise(const Data& data, const std::vector<Value>& inputs) {
  if (is_given(data)) return open_dataset(data, inputs);
  return {
      .size = 1, .load = [inputs](size_t) { return noise_sample(inputs); }, .label = [](size_t) { return "noise"; }};
}

}  // namespace tare
