#include "tare/tensor.h"

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/fail.h"

namespace tare {
namespace {

struct TypeFacts {
  const char* name;
  int bits;
};

constexpr auto type_facts = std::to_array<TypeFacts>(
    {{"unknown", 0},        {"float32", 32},  {"uint8", 8},        {"int8", 8},           {"uint16", 16},
     {"int16", 16},         {"int32", 32},    {"int64", 64},       {"string", 0},         {"bool", 8},
     {"float16", 16},       {"float64", 64},  {"uint32", 32},      {"uint64", 64},        {"complex64", 64},
     {"complex128", 128},   {"bfloat16", 16}, {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8}, {"float8e5m2", 8},
     {"float8e5m2fnuz", 8}, {"uint4", 4},     {"int4", 4},         {"float4e2m1", 4},     {"float8e8m0", 8},
     {"uint2", 2},          {"int2", 2}});

TypeFacts facts(DType type) {
  const auto index = static_cast<size_t>(type);
  return type_facts[index < type_facts.size() ? index : 0];
}

template <class Visit>
Tensor with_type(DType type, const Visit& visit) {
  switch (type) {
    case DType::f32:
      return visit(float{});
    case DType::f64:
      return visit(double{});
    case DType::f16:
      return visit(hwy::float16_t{});
    case DType::bf16:
      return visit(hwy::bfloat16_t{});
    case DType::boolean:
    case DType::u8:
      return visit(uint8_t{});
    case DType::i8:
      return visit(int8_t{});
    case DType::u16:
      return visit(uint16_t{});
    case DType::i16:
      return visit(int16_t{});
    case DType::u32:
      return visit(uint32_t{});
    case DType::i32:
      return visit(int32_t{});
    case DType::u64:
      return visit(uint64_t{});
    case DType::i64:
      return visit(int64_t{});
    default:
      fail("{} values cannot be converted. Use a plain integer or float type.", type_name(type));
  }
}

}  // namespace

int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

size_t byte_count(DType type, int64_t elements) { return (static_cast<size_t>(elements) * facts(type).bits + 7) / 8; }

std::string type_name(DType type) { return facts(type).name; }

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ",") + (size < 0 ? "?" : std::to_string(size));
  return "[" + text + "]";
}

Tensor cast(const Tensor& tensor, DType type) {
  if (tensor.type == type) return tensor;
  return with_type(tensor.type, [&]<class From>(From) {
    return with_type(type, [&]<class To>(To) {
      // The 16-bit floats convert only to and from float.
      using Wide = std::conditional_t<hwy::IsSpecialFloat<From>() || hwy::IsSpecialFloat<To>(), float, From>;
      std::vector<To> result(tensor.size());
      std::ranges::transform(tensor.values<From>(), result.begin(), [&](From value) {
        const auto wide = hwy::ConvertScalarTo<Wide>(value);
        return hwy::ConvertScalarTo<To>(type == DType::boolean ? static_cast<Wide>(wide != 0) : wide);
      });
      return make_tensor(tensor.shape, std::move(result), type);
    });
  });
}

}  // namespace tare
