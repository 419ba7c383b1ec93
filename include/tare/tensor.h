// A tensor is a type, a shape and immutable row-major bytes. Copies share the bytes, so whole models copy cheaply.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace tare {

// Numbered as in ONNX, so that types without a name here pass through unharmed.
enum class DType : int32_t {
  unknown = 0,
  f32 = 1,
  u8 = 2,
  i8 = 3,
  u16 = 4,
  i16 = 5,
  i32 = 6,
  i64 = 7,
  string = 8,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  u32 = 12,
  u64 = 13,
  bf16 = 16,
};

// In a declared shape, -1 is a dynamic dimension.
using Shape = std::vector<int64_t>;

int64_t element_count(std::span<const int64_t> shape);
size_t byte_count(DType type, int64_t elements);
std::string type_name(DType type);           // "float32"
std::string shape_text(const Shape& shape);  // "[?,3,224,224]"

struct Tensor {
  DType type = DType::unknown;
  Shape shape;
  std::shared_ptr<const void> data;

  int64_t size() const { return element_count(shape); }
  size_t bytes() const { return byte_count(type, size()); }
  // T must be the tensor's own type; `cast` converts.
  template <class T = float>
  std::span<const T> values() const {
    return {static_cast<const T*>(data.get()), bytes() / sizeof(T)};
  }
};

// One run's inputs, by name.
using Sample = std::map<std::string, Tensor>;

template <class T>
constexpr DType dtype_of = std::is_same_v<T, float>     ? DType::f32
                           : std::is_same_v<T, double>  ? DType::f64
                           : std::is_same_v<T, int64_t> ? DType::i64
                           : std::is_same_v<T, int32_t> ? DType::i32
                           : std::is_same_v<T, int8_t>  ? DType::i8
                           : std::is_same_v<T, uint8_t> ? DType::u8
                                                        : DType::unknown;

// Takes over `values`. Give `type` where T is only the storage (bytes, FP16, bool).
template <class T>
Tensor make_tensor(Shape shape, std::vector<T> values, DType type = dtype_of<T>) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return {type, std::move(shape), {owner, owner->data()}};
}

// Converts each value as ONNX's Cast does. A tensor that already has the type is shared, not copied.
Tensor cast(const Tensor& tensor, DType type);

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  const Tensor converted = cast(tensor, dtype_of<T>);
  return {converted.values<T>().begin(), converted.values<T>().end()};
}

}  // namespace tare
