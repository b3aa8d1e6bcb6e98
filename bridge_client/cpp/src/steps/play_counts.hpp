// Counts what a client has played.
#pragma once

#include "clock.hpp"
#include "wire/records.hpp"

namespace bridge_client::detail {

class PlayCounts {
 public:
  // Before the rows' lanes have taken note of them.
  void count(const PendingRows& pending);
  Summary summary() const;

 private:
  struct Mean {
    void add(double number) { value += (number - value) / static_cast<double>(++count); }
    double value = 0;
    std::uint64_t count = 0;
  };

  Mean returns_;
  std::map<std::string, Mean> stats_;
  std::uint64_t steps_ = 0, deadline_misses_ = 0;
  Time first_, latest_;
};

}  // namespace bridge_client::detail
