// The wording of errors.
#pragma once

#include <string>
#include <vector>

#include "bridge_client/episode.hpp"

namespace bridge_client::detail {

std::string show(long double number);
std::string show(const Shape& shape);
std::string show(const Value& value);
std::string show(const Agent& agent);
std::string show(const std::vector<std::string>& names);
std::string in_quotes(const std::string& text);
// 1,234,567
std::string grouped(std::uint64_t number);
// A sentence that names the nearest known name, or nothing if none is near.
std::string suggest(const std::string& name, const std::vector<std::string>& known);
// Protobuf carries no other text.
void require_utf8(const std::string& text, const std::string& name);

}  // namespace bridge_client::detail
