// JSON objects: options, infos, and a policy's metadata.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace bridge_client::detail {

struct Json {
  // Both throw InvalidData, which starts with `name`, if the text is no JSON object.
  static Json parse(const std::string& text, const std::string& name);
  // The same object in strict JSON. Some releases of protobuf read more than the server does.
  static std::string normalize(const std::string& text, const std::string& name);

  // The member of an object, or null.
  const Json* find(const std::string& key) const;

  std::optional<double> number;  // True and false count as 1 and 0.
  std::optional<std::string> text;
  std::vector<std::string> keys;
  std::vector<Json> members;
};

}  // namespace bridge_client::detail
