#include "bridge_client/value.hpp"

#include <algorithm>

#include "bridge_client/errors.hpp"
#include "text.hpp"
#include "wire/numbers.hpp"

namespace bridge_client {

using namespace detail;

Value::Value(const std::vector<bool>& flags)
    : kind_(Kind::array),
      dtype_(DataType::boolean),
      shape_{flags.size()},
      bytes_(flags.begin(), flags.end()) {}

Value::Value(std::initializer_list<double> numbers)
    : Value(array(numbers.begin(), {numbers.size()})) {}

Value Value::array(DataType dtype, const void* numbers, Shape shape) {
  const std::size_t length = element_count(shape) * describe(dtype).bytes;
  if (length && !numbers) {
    throw InvalidData("Value::array: expected numbers of shape " + show(shape) + ", got null.");
  }
  Value value;
  value.kind_ = Kind::array;
  value.dtype_ = dtype;
  value.shape_ = std::move(shape);
  const char* bytes = static_cast<const char*>(numbers);
  value.bytes_.assign(bytes, bytes + length);
  return value;
}

Value Value::dict(std::vector<std::pair<std::string, Value>> entries) {
  Value value;
  value.kind_ = Kind::dict;
  for (auto& [key, child] : entries) {
    if (std::count(value.keys_.begin(), value.keys_.end(), key)) {
      throw InvalidData("Value::dict: the key " + in_quotes(key) + " is there twice.");
    }
    value.keys_.push_back(std::move(key));
    value.children_.push_back(std::move(child));
  }
  return value;
}

Value Value::tuple(std::vector<Value> items) {
  Value value;
  value.kind_ = Kind::tuple;
  value.children_ = std::move(items);
  return value;
}

const Value& Value::operator[](const std::string& key) const {
  const auto found = std::find(keys_.begin(), keys_.end(), key);
  if (found == keys_.end()) {
    throw InvalidData("Expected a dict with the key " + in_quotes(key) + ", got " + show(*this) +
                      "." + suggest(key, keys_));
  }
  return children_[found - keys_.begin()];
}

const Value& Value::operator[](std::size_t index) const {
  if (kind_ != Kind::tuple || index >= children_.size()) {
    throw InvalidData("Expected a tuple with an item " + std::to_string(index) + ", got " +
                      show(*this) + (kind_ == Kind::array ? ". Use to_vector()." : "."));
  }
  return children_[index];
}

std::size_t Value::size() const {
  return kind_ == Kind::array ? bytes_.size() / describe(dtype_).bytes : children_.size();
}

void Value::copy_to(DataType dtype, void* numbers, std::size_t count) const {
  if (kind_ != Kind::array) throw InvalidData("Expected numbers, got " + show(*this) + ".");
  if (count != size()) {
    throw InvalidData("Expected one number, got " + show(*this) + ". Use to_vector().");
  }
  for (std::size_t i = 0; i < count; ++i) {
    if (const Number number = load(dtype_, data(), i); !store(dtype, numbers, i, number)) {
      throw InvalidData("The number " + show(number) + " does not fit " + describe(dtype).name +
                        ".");
    }
  }
}

}  // namespace bridge_client
