#include "text.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "bridge_client/errors.hpp"

namespace bridge_client::detail {
namespace {

std::size_t edit_distance(const std::string& one, const std::string& other) {
  std::vector<std::size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (unsigned char letter : one) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 0; i < other.size(); ++i) {
      const bool differs =
          std::tolower(letter) != std::tolower(static_cast<unsigned char>(other[i]));
      diagonal =
          std::exchange(row[i + 1], std::min({row[i] + 1, row[i + 1] + 1, diagonal + differs}));
    }
  }
  return row.back();
}

// The length of the character that starts at `at`, or 0 if it is malformed.
std::size_t utf8_length(const std::string& text, std::size_t at) {
  const unsigned char lead = text[at];
  if (lead < 0x80) return 1;
  const std::size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || at + length > text.size()) return 0;
  std::uint32_t point = lead & (0x7F >> length);
  for (std::size_t i = 1; i < length; ++i) {
    if ((text[at + i] & 0xC0) != 0x80) return 0;
    point = point << 6 | (text[at + i] & 0x3F);
  }
  const std::uint32_t least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0x80;
  const bool surrogate = point >= 0xD800 && point <= 0xDFFF;
  return point < least || point > 0x10FFFF || surrogate ? 0 : length;
}

}  // namespace

std::string show(long double number) {
  if (std::isnan(number)) return "nan";
  char text[48];
  const bool whole = number == std::floor(number) && std::fabs(number) < 1e20L;
  std::snprintf(text, sizeof text, whole ? "%.0Lf" : "%.8Lg", number);
  return text;
}

std::string show(const Shape& shape) {
  std::string text;
  for (std::size_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

std::string show(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::array:
      return value.shape().empty() ? "a number" : "numbers of shape " + show(value.shape());
    case Value::Kind::dict: return "a dict with the keys " + show(value.keys());
    case Value::Kind::tuple: return "a tuple of " + std::to_string(value.size());
    default: return "nothing";
  }
}

std::string show(const Agent& agent) {
  return std::holds_alternative<std::string>(agent.id()) ? in_quotes(agent.str()) : agent.str();
}

std::string show(const std::vector<std::string>& names) {
  std::string text;
  for (const auto& name : names) text += (text.empty() ? "" : ", ") + in_quotes(name);
  return "[" + text + "]";
}

std::string in_quotes(const std::string& text) { return '"' + text + '"'; }

std::string grouped(std::uint64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, 1, ',');
  return text;
}

std::string suggest(const std::string& name, const std::vector<std::string>& known) {
  std::string sentence;
  std::size_t nearest = name.size() / 2 + 1;
  for (const auto& candidate : known) {
    if (const std::size_t distance = edit_distance(name, candidate); distance < nearest) {
      nearest = distance;
      sentence = " Did you mean " + in_quotes(candidate) + "?";
    }
  }
  return sentence;
}

void require_utf8(const std::string& text, const std::string& name) {
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t length = utf8_length(text, at);
    if (length == 0) {
      throw InvalidData(name + ": expected UTF-8 text, and byte " + std::to_string(at) +
                        " is not.");
    }
    at += length;
  }
}

}  // namespace bridge_client::detail
