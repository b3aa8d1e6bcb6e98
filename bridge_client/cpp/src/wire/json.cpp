#include "wire/json.hpp"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include "bridge_client/errors.hpp"

namespace bridge_client::detail {
namespace {

namespace protobuf = google::protobuf;

[[noreturn]] void refuse(const std::string& text, const std::string& name) {
  constexpr std::size_t shown = 80;
  throw InvalidData(name + ": expected a JSON object, got " + text.substr(0, shown) +
                    (text.size() > shown ? "..." : "."));
}

protobuf::Struct read_object(const std::string& text, const std::string& name) {
  protobuf::Struct object;
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || text[first] != '{' ||
      !protobuf::util::JsonStringToMessage(text, &object).ok()) {
    refuse(text, name);
  }
  return object;
}

Json convert(const protobuf::Struct& object) {
  Json json;
  for (const auto& field : object.fields()) {
    const protobuf::Value& value = field.second;
    json.keys.push_back(field.first);
    Json& member = json.members.emplace_back(convert(value.struct_value()));
    if (value.kind_case() == protobuf::Value::kNumberValue) member.number = value.number_value();
    if (value.kind_case() == protobuf::Value::kBoolValue) member.number = value.bool_value();
    if (value.kind_case() == protobuf::Value::kStringValue) member.text = value.string_value();
  }
  return json;
}

}  // namespace

Json Json::parse(const std::string& text, const std::string& name) {
  return convert(read_object(text, name));
}

std::string Json::normalize(const std::string& text, const std::string& name) {
  std::string strict;
  if (!protobuf::util::MessageToJsonString(read_object(text, name), &strict).ok()) {
    refuse(text, name);
  }
  return strict;
}

const Json* Json::find(const std::string& key) const {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (keys[i] == key) return &members[i];
  }
  return nullptr;
}

}  // namespace bridge_client::detail
