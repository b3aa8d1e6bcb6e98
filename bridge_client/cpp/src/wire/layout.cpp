#include "wire/layout.hpp"

#include <algorithm>

#include "bridge_client/errors.hpp"
#include "text.hpp"

namespace bridge_client::detail {
namespace {

bool has(const std::vector<std::string>& keys, const std::string& key) {
  return std::find(keys.begin(), keys.end(), key) != keys.end();
}

std::string subscript(const Space& parent, std::size_t index) {
  const bool by_key = parent.kind() == Space::Kind::dict;
  return "[" + (by_key ? in_quotes(parent.keys()[index]) : std::to_string(index)) + "]";
}

std::string tensor_step(const Space& parent, std::size_t index) {
  if (parent.kind() == Space::Kind::tuple) return "/" + std::to_string(index);
  std::string step = "/";
  for (char letter : parent.keys()[index]) {
    step += letter == '%' ? "%25" : letter == '/' ? "%2F" : std::string(1, letter);
  }
  return step;
}

void check_nesting(const Space& space, const Value& value, const std::string& where, bool sparse) {
  const auto& keys = space.keys();
  if (space.kind() == Space::Kind::tuple) {
    if (value.kind() == Value::Kind::tuple && value.size() == space.children().size()) return;
    throw InvalidData(where + ": expected a tuple of " + std::to_string(space.children().size()) +
                      ", got " + show(value) + ".");
  }
  if (value.kind() != Value::Kind::dict) {
    throw InvalidData(where + ": expected a dict with the keys " + show(keys) + ", got " +
                      show(value) + ".");
  }
  for (const auto& key : value.keys()) {
    if (!has(keys, key)) {
      throw InvalidData(where + ": the key " + in_quotes(key) + " is not among " + show(keys) +
                        "." + suggest(key, keys));
    }
  }
  for (const auto& key : keys) {
    if (!sparse && !has(value.keys(), key)) {
      throw InvalidData(where + ": the key " + in_quotes(key) + " is missing. Expected " +
                        show(keys) + ".");
    }
  }
}

void gather(const Space& space, const Value* value, const std::string& where, bool sparse,
            std::vector<const Value*>& parts) {
  if (sparse && value && value->kind() == Value::Kind::none) value = nullptr;
  if (space.children().empty()) return parts.push_back(value);
  if (value) check_nesting(space, *value, where, sparse);
  for (std::size_t i = 0; i < space.children().size(); ++i) {
    const Value* part = nullptr;
    if (value && space.kind() == Space::Kind::tuple) {
      part = &(*value)[i];
    } else if (value && has(value->keys(), space.keys()[i])) {
      part = &(*value)[space.keys()[i]];
    }
    gather(space.children()[i], part, where + subscript(space, i), sparse, parts);
  }
}

Value nest(const Space& space, Cells::const_iterator& cell) {
  if (space.kind() == Space::Kind::dict) {
    std::vector<std::pair<std::string, Value>> entries;
    for (std::size_t i = 0; i < space.keys().size(); ++i) {
      entries.emplace_back(space.keys()[i], nest(space.children()[i], cell));
    }
    return Value::dict(std::move(entries));
  }
  if (space.kind() == Space::Kind::tuple) {
    std::vector<Value> items;
    for (const Space& child : space.children()) items.push_back(nest(child, cell));
    return Value::tuple(std::move(items));
  }
  return Value::array(space.dtype(), (cell++)->data(), space.shape());
}

const std::string& mask_of(const Cells& mask, std::size_t leaf) {
  static const std::string none;
  return mask.empty() ? none : mask[leaf];
}

}  // namespace

Layout::Layout(const Space& space) : space_(space) { add_leaves(space, "", ""); }

void Layout::add_leaves(const Space& space, const std::string& path,
                        const std::string& tensor_path) {
  if (space.children().empty()) leaves_.emplace_back(space, path, tensor_path);
  for (std::size_t i = 0; i < space.children().size(); ++i) {
    add_leaves(space.children()[i], path + subscript(space, i),
               tensor_path + tensor_step(space, i));
  }
}

std::vector<const Value*> Layout::split(const Value& value, const std::string& name,
                                        bool sparse) const {
  std::vector<const Value*> parts;
  gather(space_, &value, name, sparse, parts);
  return parts;
}

Cells Layout::pack(const Value& value, const std::string& name) const {
  Cells cells;
  for (const Value* part : split(value, name, false)) {
    cells.push_back(leaves_[cells.size()].pack(*part, name));
  }
  return cells;
}

Value Layout::unpack(const Cells& cells) const {
  auto first = cells.begin();
  return nest(space_, first);
}

Cells Layout::pack_mask(const Value& mask, bool acting) const {
  Cells cells;
  if (mask.kind() == Value::Kind::none) return cells;
  for (const Value* part : split(mask, "mask", true)) {
    cells.push_back(part ? leaves_[cells.size()].pack_mask(*part, acting) : "");
  }
  return cells;
}

Cells Layout::pack_action(const Value& action, const Cells& mask, const std::string& name) const {
  Cells cells = pack(action, name);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    leaves_[i].check_action(cells[i], mask_of(mask, i), name);
  }
  return cells;
}

Cells Layout::nearest_legal(Cells wanted, const Cells& mask) const {
  wanted.resize(leaves_.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    wanted[i].resize(leaves_[i].bytes);
    leaves_[i].make_legal(wanted[i], mask_of(mask, i));
  }
  return wanted;
}

}  // namespace bridge_client::detail
