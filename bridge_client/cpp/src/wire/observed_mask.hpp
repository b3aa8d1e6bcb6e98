// The mask that a dict observation holds under "action_mask". docs/spaces.md has the rule.
#pragma once

#include "wire/layout.hpp"

namespace bridge_client::detail {

class ObservedMask {
 public:
  ObservedMask(const Layout& observations, const Layout& actions);

  // Gives no cells if the spaces have no such mask, and an empty one for what cannot be a mask.
  Cells read(const Cells& observation) const;

 private:
  // A leaf of the observation that holds flags.
  struct Source {
    std::size_t index, size;
    DataType dtype;
  };
  struct Masked {
    std::size_t index;
    Leaf action;
    std::vector<Source> sources;
  };

  std::size_t action_leaves_;
  std::vector<Masked> masked_;
};

}  // namespace bridge_client::detail
