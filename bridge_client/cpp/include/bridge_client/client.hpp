// The simulator's handle on a server.
#pragma once

#include <functional>

#include "bridge_client/episode.hpp"
#include "bridge_client/space.hpp"

namespace bridge_client {

enum class InferenceMode { remote, local };

struct Role {
  Space observation_space;
  Space action_space;
  Value fallback_action = {};
};

struct Options {
  // HOST:PORT. By default BRIDGE_ADDRESS, then 127.0.0.1:9900.
  std::string address;

  // The spaces of a simulator with one agent.
  Space observation_space;
  Space action_space;
  // Or, for several agents, their roles by name.
  std::map<std::string, Role> roles;
  // Optional: the space of a state that training may see, and the policy never does.
  Space state_space;
  // The simulated seconds from one action to the next.
  std::optional<double> period_s;

  // What the server calls this client. By default the host and the process id.
  std::string name;
  // Episode k, from 0, gets the seed `seed + k`. It wins over the run's seed.
  std::optional<std::uint64_t> seed;
  // How long to wait for a server, at first and after a cut link. Infinity is for ever.
  double timeout_s = 300;

  InferenceMode inference_mode = InferenceMode::remote;
  // How long `act` waits. It then returns `fallback_action`, or else the last action. After
  // a second of that, it throws ServerUnavailable.
  std::optional<double> action_deadline_s;
  Value fallback_action;

  // By default BRIDGE_TOKEN.
  std::string token;
  // Turns TLS on: the PEM file that vouches for the server. By default BRIDGE_TLS_CA.
  std::string tls_ca;
  // This client's own certificate and key, as PEM files.
  std::string tls_cert;
  std::string tls_key;

  // Asked ten times a second while a call waits. If it returns true, the call throws BridgeError.
  std::function<bool()> interrupted;
  // Takes the client's warnings, on any thread, in place of stderr. It must not call the client.
  std::function<void(const std::string&)> on_warning;
};

// What a client has played.
struct Summary {
  std::uint64_t episodes = 0;
  std::uint64_t steps = 0;
  std::optional<double> return_mean;
  double steps_per_s = 0;
  std::uint64_t deadline_misses = 0;
  Stats stats;
};

namespace detail {
class Session;
}

// Made by `connect`. Threads may share one; their calls take turns.
class Client {
 public:
  Client(Client&&) noexcept = default;
  Client& operator=(Client&& other) noexcept;
  ~Client();

  // With `train` false it is played greedily and never trained on. It costs no round trip, except
  // under an env adapter, whose reset() it waits for.
  Episode start_episode(bool train = true);

  // Does Episode::act for many open episodes in one message. Actions come in order. `rewards` and
  // `extras` are empty, or have one entry for each episode.
  std::vector<Value> act(const std::vector<Episode>& episodes,
                         const std::vector<Value>& observations,
                         const std::vector<double>& rewards = {},
                         const std::vector<Extras>& extras = {});
  std::vector<ByAgent<Value>> act(const std::vector<Episode>& episodes,
                                  const std::vector<ByAgent<Value>>& observations,
                                  const std::vector<ByAgent<double>>& rewards,
                                  const std::vector<AgentExtras>& extras = {});

  Summary summary() const;

  // Sends what is left and leaves, as the destructor does. Open episodes train as truncated.
  // A call that is waiting on another thread throws BridgeError.
  void close() noexcept;

 private:
  friend Client connect(const Options& options);
  explicit Client(std::shared_ptr<detail::Session> session) : session_(std::move(session)) {}
  detail::Session& session() const;
  std::vector<detail::EpisodeHandle*> own(const std::vector<Episode>& episodes) const;

  std::shared_ptr<detail::Session> session_;
};

// Waits for a server, and declares the simulator's spaces.
Client connect(const Options& options);

// Whether this build of the library has InferenceMode::local.
bool has_local_inference();

}  // namespace bridge_client
