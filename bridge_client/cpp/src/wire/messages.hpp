// The messages of proto/, to and from bytes. Only messages.cpp sees the generated code.
#pragma once

#include "wire/records.hpp"

namespace bridge_client::detail {

constexpr std::uint32_t protocol_major = 1, protocol_minor = 2, oldest_minor = 1;

struct Welcome {
  std::uint32_t major_version = 0, minor_version = 0;
  bool resumed = false, driven = false, evaluates = false;
  std::optional<std::uint64_t> seed;
  std::string options, redirect;
  std::uint64_t max_message_bytes = 0;
  std::uint32_t max_open_episodes = 0;
};

struct Grant {
  std::uint64_t episode;
  std::optional<std::uint64_t> seed;
  std::string options;
};

struct Policy {
  std::uint64_t version;
  std::string onnx;
  std::uint32_t upload_rows;
};

struct Reply {
  std::uint64_t sequence = 0;
  std::string refusal, options;
  std::map<std::uint64_t, Cells> actions;  // By lane.
  std::vector<Grant> grants;
  std::vector<std::uint64_t> aborted;
  std::optional<Policy> policy;
  bool evaluate = false;
};

std::string encode_hello(const Declaration& declaration, const Options& options,
                         const std::string& client_id);
// Episodes and lanes that are not announced yet get their Starts and Joins.
std::string encode_step(const Declaration& declaration, const Step& step, std::uint64_t sequence);

// Both throw BridgeError if the bytes are anything else.
Welcome decode_welcome(const std::string& bytes);
Reply decode_reply(const Declaration& declaration, const std::string& bytes);

}  // namespace bridge_client::detail
