// Spaces, with the meaning that they have in Gymnasium.
#pragma once

#include "bridge_client/value.hpp"

namespace bridge_client {

// A space that makes no sense throws InvalidData where it is made.
class Space {
 public:
  enum class Kind { none, box, discrete, multi_discrete, multi_binary, dict, tuple };

  // What one number means.
  struct Signal {
    Signal(const char* its_name, std::string its_unit = {})
        : name(its_name), unit(std::move(its_unit)) {}
    Signal(std::string its_name, std::string its_unit = {})
        : name(std::move(its_name)), unit(std::move(its_unit)) {}
    std::string name, unit;
  };

  Space() = default;

  // Each bound is one number, or one for each element. It may be infinite, which for a whole
  // number is the limit of its type. An empty shape is a scalar.
  static Space box(const Value& low, const Value& high, Shape shape,
                   DataType dtype = DataType::float32);
  static Space discrete(std::int64_t n, std::int64_t start = 0);
  // By default it starts at zeros, and has one axis.
  static Space multi_discrete(std::vector<std::int64_t> nvec, std::vector<std::int64_t> start = {},
                              Shape shape = {});
  static Space multi_binary(Shape shape);
  static Space dict(std::vector<std::pair<std::string, Space>> entries);
  static Space tuple(std::vector<Space> spaces);

  // A copy of a leaf, with a signal for each element in C order: {{"x", "m"}, "gear"}.
  Space with_signals(std::vector<Signal> signals) const;

  Kind kind() const { return kind_; }
  // How the values of a leaf travel, and the least and greatest of them: one, or one for each.
  DataType dtype() const { return low_.dtype(); }
  const Shape& shape() const { return shape_; }
  const Value& low() const { return low_; }
  const Value& high() const { return high_; }
  const std::vector<Signal>& signals() const { return signals_; }
  const std::vector<std::string>& keys() const { return keys_; }
  const std::vector<Space>& children() const { return children_; }

 private:
  static Space leaf(Kind kind, Shape shape, Value low, Value high);

  Kind kind_ = Kind::none;
  Shape shape_;
  Value low_, high_;
  std::vector<Signal> signals_;
  std::vector<std::string> keys_;
  std::vector<Space> children_;
};

}  // namespace bridge_client
