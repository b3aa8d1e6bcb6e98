// The errors that a simulator can meet.
#pragma once

#include <stdexcept>

namespace bridge_client {

// The root of every error that the client throws.
struct BridgeError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A value or a call was wrong. Nothing of the call was applied; the episode stays usable.
struct InvalidData : BridgeError {
  using BridgeError::BridgeError;
};

// The trainer reset this episode. Start another.
struct EpisodeAborted : BridgeError {
  using BridgeError::BridgeError;
};

// The run is over.
struct ServerStopped : BridgeError {
  using BridgeError::BridgeError;
};

// No server answered within `timeout_s`, or in real time while an action may repeat. The call may
// be repeated.
struct ServerUnavailable : BridgeError {
  using BridgeError::BridgeError;
};

}  // namespace bridge_client
