#include <algorithm>
#include <cfloat>
#include <cmath>

#include "bridge_client/errors.hpp"
#include "text.hpp"
#include "wire/layout.hpp"
#include "wire/numbers.hpp"

namespace bridge_client::detail {
namespace {

std::string range(const char* what, Number low, Number high) {
  return what + (" from " + show(low)) + " to " + show(high);
}

}  // namespace

Leaf::Leaf(const Space& leaf_space, std::string leaf_path, std::string leaf_tensor_path)
    : space(leaf_space),
      path(std::move(leaf_path)),
      tensor_path(std::move(leaf_tensor_path)),
      size(element_count(space.shape())),
      bytes(size * describe(space.dtype()).bytes) {
  if (space.kind() != Space::Kind::discrete && space.kind() != Space::Kind::multi_discrete) return;
  for (std::size_t i = 0; i < size; ++i) {
    choices.push_back(static_cast<std::size_t>(load(space.high(), i) - load(space.low(), i)) + 1);
    mask_bytes += choices.back();
  }
}

std::string Leaf::pack(const Value& value, const std::string& name) const {
  check_shape(value, name);
  const DataType dtype = space.dtype();
  const NumberType& type = describe(dtype);
  const bool is_box = space.kind() == Space::Kind::box, same_type = value.dtype() == dtype;
  std::string cell = same_type ? std::string(static_cast<const char*>(value.data()), bytes)
                               : std::string(bytes, '\0');
  if (same_type && is_box && !type.is_float && dtype != DataType::boolean) return cell;
  if (same_type && dtype == DataType::float32) {  // Quick, for lidars and depth images.
    const float* numbers = static_cast<const float*>(value.data());
    if (std::all_of(numbers, numbers + size, [](float x) { return std::isfinite(x); })) return cell;
  }
  for (std::size_t i = 0; i < size; ++i) {
    const Number number = load(value.dtype(), value.data(), i);
    const bool fits = store(dtype, cell.data(), i, number);
    if (!is_box) {
      const Number low = load(space.low(), i), high = load(space.high(), i);
      if (!fits || number < low || number > high) {
        refuse(name, i, range("a whole number", low, high), number);
      }
    } else if (!std::isfinite(number)) {
      // A range sensor reports infinity, which is right where the Box has it for a bound.
      const bool measured = name == "observation" || name == "state";
      if (!measured || (number != load(space.low(), i) && number != load(space.high(), i))) {
        refuse(name, i, "a finite number", number);
      }
    } else if (!fits) {
      const std::string what = type.is_float ? "a number" : "a whole number";
      refuse(name, i, what + " that fits " + type.name, number);
    } else if (std::fabs(number) > FLT_MAX) {
      refuse(name, i, "a number that fits float32", number);
    }
  }
  return cell;
}

std::string Leaf::pack_mask(const Value& mask, bool acting) const {
  const auto wrong = [&](const std::string& why) {
    return InvalidData("mask" + path + ": " + why);
  };
  if (choices.empty()) throw wrong("only Discrete and MultiDiscrete actions take a mask.");
  if (mask.kind() != Value::Kind::array || mask.size() != mask_bytes) {
    throw wrong("expected " + grouped(mask_bytes) + " flags, one for each choice, got " +
                show(mask) + ".");
  }
  std::string flags(mask_bytes, '\0');
  for (std::size_t i = 0; i < mask_bytes; ++i) {
    if (const Number flag = load(mask, i); !store(DataType::boolean, flags.data(), i, flag)) {
      throw wrong("expected 1 (legal) or 0 (illegal), got " + show(flag) + ".");
    }
  }
  if (acting && !leaves_a_choice(flags)) {
    throw wrong("no action is legal. Allow one, or end the episode.");
  }
  return flags;
}

bool Leaf::leaves_a_choice(const std::string& mask) const {
  std::size_t first = 0;
  for (std::size_t count : choices) {
    if (mask.find('\1', first) >= first + count) return false;
    first += count;
  }
  return true;
}

void Leaf::check_action(const std::string& cell, const std::string& mask,
                        const std::string& name) const {
  std::size_t first = 0;
  for (std::size_t i = 0; i < size; ++i) {
    const Number number = load(space.dtype(), cell.data(), i);
    const Number low = load(space.low(), i), high = load(space.high(), i);
    if (number < low || number > high) refuse(name, i, range("a number", low, high), number);
    if (mask.empty()) continue;
    if (!mask[first + static_cast<std::size_t>(number - low)]) {
      refuse(name, i, "a choice that the mask allows", number);
    }
    first += choices[i];
  }
}

void Leaf::make_legal(std::string& cell, const std::string& mask) const {
  std::size_t first = 0;
  for (std::size_t i = 0; i < size; ++i) {
    const Number low = load(space.low(), i);
    Number number = std::clamp(load(space.dtype(), cell.data(), i), low, load(space.high(), i));
    if (!mask.empty()) {
      if (!mask[first + static_cast<std::size_t>(number - low)]) {
        number = low + (mask.find('\1', first) - first);
      }
      first += choices[i];
    }
    store(space.dtype(), cell.data(), i, number);
  }
}

void Leaf::check_shape(const Value& value, const std::string& name) const {
  const Shape &expected = space.shape(), &got = value.shape();
  if (value.kind() != Value::Kind::array) {
    throw InvalidData(name + path + ": expected numbers of shape " + show(expected) + ", got " +
                      show(value) + ".");
  }
  if (got == expected || (got.size() <= 1 && value.size() == size)) return;
  std::string cure;
  if (got.size() == 3 && expected == Shape{got[1], got[2], got[0]}) {
    cure = " Move the channels last.";
  } else if (got.size() == 3 && expected == Shape{got[2], got[0], got[1]}) {
    cure = " Move the channels first.";
  }
  throw InvalidData(name + path + ": expected shape " + show(expected) + ", got " + show(got) +
                    "." + cure);
}

void Leaf::refuse(const std::string& name, std::size_t index, const std::string& expected,
                  long double got) const {
  std::string place;
  if (!space.signals().empty()) {
    const Space::Signal& signal = space.signals()[index];
    place = " (" + in_quotes(signal.name) + (signal.unit.empty() ? "" : " in " + signal.unit) + ")";
  }
  for (auto axis = space.shape().rbegin(); axis != space.shape().rend(); index /= *axis++) {
    place = "[" + std::to_string(index % *axis) + "]" + place;
  }
  throw InvalidData(name + path + place + ": expected " + expected + ", got " + show(got) + ".");
}

}  // namespace bridge_client::detail
