#include "wire/numbers.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "bridge_client/errors.hpp"
#include "text.hpp"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Columns are little-endian, and this client sends numbers as they lie in memory."
#endif

namespace bridge_client::detail {
namespace {

// Columns have no alignment, hence memcpy.
template <class T>
T read(const void* numbers, std::size_t index) {
  T number;
  std::memcpy(&number, static_cast<const char*>(numbers) + index * sizeof(T), sizeof(T));
  return number;
}

template <class T>
void write(void* numbers, std::size_t index, T number) {
  std::memcpy(static_cast<char*>(numbers) + index * sizeof(T), &number, sizeof(T));
}

// Calls `visit` with a zero of the C++ type. C++17 has none for float16.
template <class Visit>
auto with_type(DataType dtype, Visit visit) {
  switch (dtype) {
    case DataType::float32: return visit(float{});
    case DataType::float64: return visit(double{});
    case DataType::int8: return visit(std::int8_t{});
    case DataType::int16: return visit(std::int16_t{});
    case DataType::int32: return visit(std::int32_t{});
    case DataType::int64: return visit(std::int64_t{});
    case DataType::uint16: return visit(std::uint16_t{});
    case DataType::uint32: return visit(std::uint32_t{});
    case DataType::uint64: return visit(std::uint64_t{});
    default: return visit(std::uint8_t{});
  }
}

double from_half(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

std::uint16_t to_half(double number) {
  const int sign = std::signbit(number) ? 0x8000 : 0;
  if (!std::isfinite(number)) return sign | (std::isnan(number) ? 0x7E00 : 0x7C00);
  const int exponent = std::max(std::ilogb(number), -14);
  // The leading 1 adds one to the exponent's bits, and so does a fraction that rounds up.
  const int digits = static_cast<int>(std::nearbyint(std::ldexp(std::fabs(number), 10 - exponent)));
  return sign | (((exponent + 14) << 10) + digits);
}

}  // namespace

const NumberType& describe(DataType dtype) {
  static const NumberType types[] = {
      {"float16", 2, true, -65504, 65504},       {"float32", 4, true, -FLT_MAX, FLT_MAX},
      {"float64", 8, true, -DBL_MAX, DBL_MAX},   {"int8", 1, false, INT8_MIN, INT8_MAX},
      {"int16", 2, false, INT16_MIN, INT16_MAX}, {"int32", 4, false, INT32_MIN, INT32_MAX},
      {"int64", 8, false, INT64_MIN, INT64_MAX}, {"uint8", 1, false, 0, UINT8_MAX},
      {"uint16", 2, false, 0, UINT16_MAX},       {"uint32", 4, false, 0, UINT32_MAX},
      {"uint64", 8, false, 0, UINT64_MAX},       {"bool", 1, false, 0, 1},
  };
  if (dtype < DataType::float16 || dtype > DataType::boolean) {
    throw InvalidData("dtype: " + std::to_string(static_cast<int>(dtype)) + " is no DataType.");
  }
  return types[static_cast<int>(dtype) - 1];
}

std::size_t element_count(const Shape& shape) {
  std::size_t count = 1;
  for (std::size_t size : shape) {
    if (size != 0 && count > INT32_MAX / size) {
      throw InvalidData("The shape " + show(shape) + " has more elements than a message holds.");
    }
    count *= size;
  }
  return count;
}

Number load(DataType dtype, const void* numbers, std::size_t index) {
  if (dtype == DataType::float16) return from_half(read<std::uint16_t>(numbers, index));
  return with_type(dtype,
                   [&](auto zero) -> Number { return read<decltype(zero)>(numbers, index); });
}

Number load(const Value& numbers, std::size_t index) {
  return load(numbers.dtype(), numbers.data(), numbers.size() == 1 ? 0 : index);
}

bool store(DataType dtype, void* numbers, std::size_t index, Number number) {
  const NumberType& type = describe(dtype);
  const bool inside = number >= type.least && number <= type.greatest;
  const bool fits =
      type.is_float ? inside || !std::isfinite(number) : inside && number == std::floor(number);
  if (fits && dtype == DataType::float16) {
    write(numbers, index, to_half(static_cast<double>(number)));
  } else if (fits) {
    with_type(dtype,
              [&](auto zero) { write(numbers, index, static_cast<decltype(zero)>(number)); });
  }
  return fits;
}

double finite_number(double number, const std::string& name) {
  if (std::fabs(number) <= FLT_MAX) return number;
  const char* expected = std::isfinite(number) ? "a number that fits float32" : "a finite number";
  throw InvalidData(name + ": expected " + expected + ", got " + show(number) + ".");
}

}  // namespace bridge_client::detail
