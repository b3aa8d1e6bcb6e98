// One gRPC stream of raw messages, on a connection of its own. Only stream.cpp sees gRPC.
#pragma once

#include <memory>
#include <string>

#include "clock.hpp"
#include "transport/endpoint.hpp"

namespace bridge_client::detail {

struct Heard {
  enum Kind {
    nothing,  // Not yet.
    message,
    // The rest end the stream, and `text` holds the status details.
    finished,
    unsuited,  // What the client sent was refused.
    denied,    // The client itself was, or this is another kind of server.
    broken,
  };
  Kind kind = nothing;
  std::string text;
};

// It makes progress only within `poll`, and never blocks beyond it.
class Stream {
 public:
  Stream(const Endpoint& endpoint, const std::string& method);
  ~Stream();

  // Only first, or after `poll` gave a message.
  void send(const std::string& message);
  Heard poll(Time until);

 private:
  struct Call;
  std::unique_ptr<Call> call_;
};

}  // namespace bridge_client::detail
