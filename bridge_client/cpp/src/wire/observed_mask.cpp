#include "wire/observed_mask.hpp"

#include "wire/numbers.hpp"

namespace bridge_client::detail {

ObservedMask::ObservedMask(const Layout& observations, const Layout& actions)
    : action_leaves_(actions.leaves().size()) {
  for (std::size_t i = 0; i < action_leaves_; ++i) {
    Masked masked{i, actions.leaves()[i], {}};
    const std::string start = "[\"action_mask\"]" + masked.action.path;
    std::size_t flags = 0;
    for (std::size_t j = 0; j < observations.leaves().size(); ++j) {
      const Leaf& leaf = observations.leaves()[j];
      // Below it may lie a tuple of arrays, as Gymnasium masks a MultiDiscrete, but no dict.
      if (leaf.path.rfind(start, 0) == 0 && leaf.path.find('"', start.size()) == start.npos) {
        masked.sources.push_back({j, leaf.size, leaf.space.dtype()});
        flags += leaf.size;
      }
    }
    if (flags > 0 && flags == masked.action.mask_bytes) masked_.push_back(std::move(masked));
  }
}

Cells ObservedMask::read(const Cells& observation) const {
  Cells cells(masked_.empty() ? 0 : action_leaves_);
  for (const Masked& masked : masked_) {
    std::string flags;
    bool are_flags = true;
    for (const Source& source : masked.sources) {
      for (std::size_t i = 0; i < source.size; ++i) {
        const Number flag = load(source.dtype, observation[source.index].data(), i);
        are_flags &= flag == 0 || flag == 1;
        flags.push_back(flag == 1);
      }
    }
    if (are_flags && masked.action.leaves_a_choice(flags)) cells[masked.index] = std::move(flags);
  }
  return cells;
}

}  // namespace bridge_client::detail
