// Values of a space to and from the bytes that travel.
#pragma once

#include "bridge_client/space.hpp"

namespace bridge_client::detail {

// One row's share of the columns: packed numbers for each leaf.
using Cells = std::vector<std::string>;

// Converts and checks the values of one leaf.
struct Leaf {
  Leaf(const Space& leaf_space, std::string leaf_path, std::string leaf_tensor_path);

  std::string pack(const Value& value, const std::string& name) const;
  std::string pack_mask(const Value& mask, bool acting) const;
  bool leaves_a_choice(const std::string& mask) const;
  // Throws unless the action is inside the space and legal. An empty mask allows everything.
  void check_action(const std::string& cell, const std::string& mask,
                    const std::string& name) const;
  // Moves each element into the space, and a masked choice to the first legal one.
  void make_legal(std::string& cell, const std::string& mask) const;

  Space space;
  std::string path;         // ["arm"][0]
  std::string tensor_path;  // /arm/0
  std::size_t size, bytes;
  // The number of choices in each element; empty if it takes no mask.
  std::vector<std::size_t> choices;
  std::size_t mask_bytes = 0;

 private:
  void check_shape(const Value& value, const std::string& name) const;
  [[noreturn]] void refuse(const std::string& name, std::size_t index, const std::string& expected,
                           long double got) const;
};

// The leaves of a space, depth first. `name` is what errors call a value.
class Layout {
 public:
  explicit Layout(const Space& space);

  const Space& space() const { return space_; }
  const std::vector<Leaf>& leaves() const { return leaves_; }

  Cells pack(const Value& value, const std::string& name) const;
  Value unpack(const Cells& cells) const;

  // No mask gives no cells, and a leaf without one an empty cell. Only `acting` needs a choice.
  Cells pack_mask(const Value& mask, bool acting) const;
  Cells pack_action(const Value& action, const Cells& mask, const std::string& name) const;
  // The legal value nearest to `wanted`, or to zeros if that has no cells.
  Cells nearest_legal(Cells wanted, const Cells& mask) const;

 private:
  void add_leaves(const Space& space, const std::string& path, const std::string& tensor_path);
  // What a nested value holds at each leaf. With `sparse`, parts may be missing, and give null.
  std::vector<const Value*> split(const Value& value, const std::string& name, bool sparse) const;

  Space space_;
  std::vector<Leaf> leaves_;
};

}  // namespace bridge_client::detail
