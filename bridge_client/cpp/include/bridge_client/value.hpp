// Observations, actions, masks and states.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace bridge_client {

// The numbers are those of the protocol.
enum class DataType {
  float16 = 1,
  float32,
  float64,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean
};

using Shape = std::vector<std::size_t>;

namespace detail {

template <class T>
using IfNumber = std::enable_if_t<std::is_arithmetic_v<T>>;

template <class T>
constexpr DataType data_type_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "expected a number of up to 64 bits");
  if (std::is_same_v<T, bool>) return DataType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DataType::float32 : DataType::float64;
  const int wider = (sizeof(T) >= 2) + (sizeof(T) >= 4) + (sizeof(T) >= 8);
  const DataType narrowest = std::is_signed_v<T> ? DataType::int8 : DataType::uint8;
  return static_cast<DataType>(static_cast<int>(narrowest) + wider);
}

}  // namespace detail

// Nothing, an array of numbers, or a dict or a tuple of values. It owns a copy of its numbers.
//
// Numbers of any type are converted to the space's, if they fit. A flat array stands for any shape
// with as many elements, in C order.
class Value {
 public:
  enum class Kind { none, array, dict, tuple };

  Value() = default;
  template <class T, class = detail::IfNumber<T>>
  Value(T number) : Value(array(&number, {})) {}
  template <class T, class = detail::IfNumber<T>>
  Value(const std::vector<T>& numbers) : Value(array(numbers.data(), {numbers.size()})) {}
  template <class T, std::size_t N, class = detail::IfNumber<T>>
  Value(const std::array<T, N>& numbers) : Value(array(numbers.data(), {N})) {}
  Value(const std::vector<bool>& flags);
  Value(std::initializer_list<double> numbers);

  template <class T>
  static Value array(const T* numbers, Shape shape) {
    return array(detail::data_type_of<T>(), numbers, std::move(shape));
  }
  static Value array(DataType dtype, const void* numbers, Shape shape);
  static Value dict(std::vector<std::pair<std::string, Value>> entries);
  static Value tuple(std::vector<Value> items);

  // The only number, or all of them. One that does not fit T throws InvalidData.
  template <class T>
  T as() const {
    T number;
    copy_to(detail::data_type_of<T>(), &number, 1);
    return number;
  }
  template <class T>
  std::vector<T> to_vector() const {
    // std::vector<bool> has no data().
    std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> numbers(size());
    copy_to(detail::data_type_of<T>(), numbers.data(), numbers.size());
    return {numbers.begin(), numbers.end()};
  }

  // An entry of a dict, and an item of a tuple.
  const Value& operator[](const std::string& key) const;
  const Value& operator[](std::size_t index) const;

  Kind kind() const { return kind_; }
  // How many numbers, entries or items it has.
  std::size_t size() const;
  const std::vector<std::string>& keys() const { return keys_; }
  DataType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const void* data() const { return bytes_.data(); }

 private:
  void copy_to(DataType dtype, void* numbers, std::size_t count) const;

  Kind kind_ = Kind::none;
  DataType dtype_ = DataType::float32;
  Shape shape_;
  std::vector<char> bytes_;
  std::vector<std::string> keys_;
  std::vector<Value> children_;
};

}  // namespace bridge_client
