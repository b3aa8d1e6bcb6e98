// Packed numbers whose type is known only at run time.
#pragma once

#include "bridge_client/value.hpp"

namespace bridge_client::detail {

// Wide enough for every int64 and uint64, on x86-64 and AArch64 Linux.
using Number = long double;

struct NumberType {
  const char* name;
  std::size_t bytes;
  bool is_float;
  Number least, greatest;
};

const NumberType& describe(DataType dtype);
std::size_t element_count(const Shape& shape);

Number load(DataType dtype, const void* numbers, std::size_t index);
// A value with one number stands for any count of them.
Number load(const Value& numbers, std::size_t index);
// Returns false if the number does not fit. NaN and infinity fit the floats.
bool store(DataType dtype, void* numbers, std::size_t index, Number number);
// Returns a reward or a statistic, which learners hold as float32.
double finite_number(double number, const std::string& name);

}  // namespace bridge_client::detail
