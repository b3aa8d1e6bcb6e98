#pragma once

#include <algorithm>
#include <chrono>

namespace bridge_client::detail {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

constexpr Time never = Time::max();

inline double seconds_since(Time start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline Time in_seconds(double seconds) {
  constexpr double century_s = 3e9;  // Infinity would overflow the clock.
  const std::chrono::duration<double> wait(std::min(seconds, century_s));
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(wait);
}

}  // namespace bridge_client::detail
