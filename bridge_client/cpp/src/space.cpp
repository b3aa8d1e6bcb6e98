#include "bridge_client/space.hpp"

#include <algorithm>
#include <cmath>

#include "bridge_client/errors.hpp"
#include "text.hpp"
#include "wire/numbers.hpp"

namespace bridge_client {

using namespace detail;

namespace {

constexpr std::size_t most_axes = 16;

std::size_t checked_count(const Shape& shape, const std::string& where) {
  if (shape.size() > most_axes || element_count(shape) == 0) {
    throw InvalidData(where + ": expected up to " + std::to_string(most_axes) +
                      " sizes above 0, got the shape " + show(shape) + ".");
  }
  return element_count(shape);
}

Value bound(const Value& given, std::size_t count, DataType dtype, const std::string& where) {
  if (given.kind() != Value::Kind::array || (given.size() != 1 && given.size() != count)) {
    throw InvalidData(where + ": expected 1 or " + grouped(count) + " numbers, got " + show(given) +
                      ".");
  }
  const NumberType& type = describe(dtype);
  std::string packed(given.size() * type.bytes, '\0');
  for (std::size_t i = 0; i < given.size(); ++i) {
    Number number = load(given, i) + 0;  // Turns -0.0 into 0.0, as the Python client does.
    if (std::isinf(number) && !type.is_float) number = number < 0 ? type.least : type.greatest;
    if (!store(dtype, packed.data(), i, number)) {
      throw InvalidData(where + ": " + show(number) + " does not fit " + type.name + ".");
    }
  }
  return Value::array(dtype, packed.data(), {given.size()});
}

std::int64_t last_choice(std::int64_t n, std::int64_t start, const std::string& where) {
  if (n < 1 || start > INT64_MAX - n) {
    throw InvalidData(where + ": expected at least 1 choice, all within int64; got " +
                      std::to_string(n) + " from " + std::to_string(start) + ".");
  }
  return start + n - 1;
}

void check_children(const std::vector<Space>& children, const std::string& where) {
  if (children.empty()) throw InvalidData(where + ": an empty one holds nothing. Remove it.");
  for (const Space& child : children) {
    if (child.kind() == Space::Kind::none) throw InvalidData(where + ": a space in it is unset.");
  }
}

}  // namespace

Space Space::leaf(Kind kind, Shape shape, Value low, Value high) {
  Space space;
  space.kind_ = kind;
  space.shape_ = std::move(shape);
  space.low_ = std::move(low);
  space.high_ = std::move(high);
  return space;
}

Space Space::box(const Value& low, const Value& high, Shape shape, DataType dtype) {
  const std::size_t count = checked_count(shape, "Space::box");
  Space space = leaf(Kind::box, std::move(shape), bound(low, count, dtype, "Space::box: low"),
                     bound(high, count, dtype, "Space::box: high"));
  for (std::size_t i = 0; i < std::max(low.size(), high.size()); ++i) {
    const Number least = load(space.low_, i), greatest = load(space.high_, i);
    if (!(least <= greatest) || least == INFINITY || greatest == -INFINITY) {
      throw InvalidData("Space::box: expected bounds with low <= high, got " + show(least) +
                        " and " + show(greatest) + ".");
    }
  }
  return space;
}

Space Space::discrete(std::int64_t n, std::int64_t start) {
  return leaf(Kind::discrete, {}, start, last_choice(n, start, "Space::discrete"));
}

Space Space::multi_discrete(std::vector<std::int64_t> nvec, std::vector<std::int64_t> start,
                            Shape shape) {
  const std::string where = "Space::multi_discrete";
  if (shape.empty()) shape = {nvec.size()};
  if (start.empty()) start.resize(nvec.size());
  if (checked_count(shape, where) != nvec.size() || start.size() != nvec.size()) {
    throw InvalidData(where + ": expected an nvec and a start for each element of " + show(shape) +
                      ", got " + grouped(nvec.size()) + " and " + grouped(start.size()) + ".");
  }
  std::vector<std::int64_t> last;
  for (std::size_t i = 0; i < nvec.size(); ++i) {
    last.push_back(last_choice(nvec[i], start[i], where));
  }
  return leaf(Kind::multi_discrete, std::move(shape), start, last);
}

Space Space::multi_binary(Shape shape) {
  if (shape.empty()) throw InvalidData("Space::multi_binary: it needs a shape, such as {4}.");
  checked_count(shape, "Space::multi_binary");
  return leaf(Kind::multi_binary, std::move(shape), std::int8_t{0}, std::int8_t{1});
}

Space Space::dict(std::vector<std::pair<std::string, Space>> entries) {
  Space space;
  space.kind_ = Kind::dict;
  for (auto& [key, child] : entries) {
    require_utf8(key, "Space::dict: a key");
    if (std::count(space.keys_.begin(), space.keys_.end(), key)) {
      throw InvalidData("Space::dict: the key " + in_quotes(key) + " is there twice.");
    }
    space.keys_.push_back(std::move(key));
    space.children_.push_back(std::move(child));
  }
  check_children(space.children_, "Space::dict");
  return space;
}

Space Space::tuple(std::vector<Space> spaces) {
  check_children(spaces, "Space::tuple");
  Space space;
  space.kind_ = Kind::tuple;
  space.children_ = std::move(spaces);
  return space;
}

Space Space::with_signals(std::vector<Signal> signals) const {
  const std::string where = "Space::with_signals";
  if (kind_ == Kind::none || !children_.empty()) {
    throw InvalidData(where + ": only a leaf has signals. Give each part its own.");
  }
  if (signals.size() != element_count(shape_)) {
    throw InvalidData(where + ": expected " + grouped(element_count(shape_)) +
                      ", a signal for each number; got " + grouped(signals.size()) + ".");
  }
  for (const Signal& signal : signals) {
    if (signal.name.empty()) throw InvalidData(where + ": a name is empty.");
    require_utf8(signal.name, where + ": a name");
    require_utf8(signal.unit, where + ": a unit");
  }
  Space space = *this;
  space.signals_ = std::move(signals);
  return space;
}

}  // namespace bridge_client
