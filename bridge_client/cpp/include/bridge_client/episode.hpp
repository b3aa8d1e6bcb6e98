// One run of the simulator, from a reset to its end.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "bridge_client/value.hpp"

namespace bridge_client {

// An agent's id: a text or a whole number.
class Agent {
 public:
  Agent(const char* name) : id_(std::string(name)) {}
  Agent(std::string name) : id_(std::move(name)) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Agent(T number) : id_(static_cast<std::int64_t>(number)) {}

  const std::variant<std::int64_t, std::string>& id() const { return id_; }
  // The name, or the number in decimal.
  std::string str() const;

  friend bool operator==(const Agent& one, const Agent& other) { return one.id_ == other.id_; }
  friend bool operator!=(const Agent& one, const Agent& other) { return one.id_ != other.id_; }
  friend bool operator<(const Agent& one, const Agent& other) { return one.id_ < other.id_; }

 private:
  std::variant<std::int64_t, std::string> id_;
};

template <class T>
using ByAgent = std::map<Agent, T>;

// The simulator's own numbers, which the metrics average.
using Stats = std::map<std::string, double>;

// Terminated{false} is an end that was only cut short, as by a time limit. It has a type of its
// own so that it cannot change places with the reward.
struct Terminated {
  explicit Terminated(bool is_terminated) : value(is_terminated) {}
  bool value;
};

// What may come with an observation.
struct Extras {
  // Nested like the action, with a flag for each choice: 1 if it is legal. By default it is the
  // observation's entry "action_mask", if that fits.
  Value mask;
  std::string info;  // A JSON object.
  Value state = {};  // What training may see, and the policy never does.
};

// Likewise for several agents.
struct AgentExtras {
  ByAgent<Value> mask;
  ByAgent<std::string> info;
  Value state;  // The global state, which only training sees.
};

namespace detail {
struct EpisodeHandle;
}

// Made by Client::start_episode. Copies refer to the same episode. If the last of them goes before
// `end`, the episode is abandoned: its steps train as truncated, and its return does not count.
class Episode {
 public:
  // The seed to reset the simulator with, if somebody gave one.
  std::optional<std::uint64_t> seed() const;
  // The trainer's options for this episode's reset, as a JSON object.
  const std::string& options() const;
  // One of them. True and false count as 1 and 0.
  double option(const std::string& key, double otherwise) const;
  std::string option(const std::string& key, const std::string& otherwise) const;

  // Returns the action for an observation. `reward` is what the previous action earned.
  Value act(const Value& observation, double reward = 0, const Extras& extras = {});
  // Reports an action that was chosen elsewhere, as a demonstration.
  void log_action(const Value& observation, const Value& action, double reward = 0,
                  const Extras& extras = {});
  // Ends the episode with its last observation and reward.
  void end(const Value& observation, double reward, Terminated terminated, const Stats& stats = {},
           const Extras& extras = {});

  // The rest is for several agents. `role` may be left out if there is only one.
  void join(const Agent& agent, const std::string& role = {});
  // Answers the agents in `observations`. A reward for another agent adds to its next turn.
  ByAgent<Value> act(const ByAgent<Value>& observations, const ByAgent<double>& rewards,
                     const AgentExtras& extras = {});
  void log_action(const ByAgent<Value>& observations, const ByAgent<Value>& actions,
                  const ByAgent<double>& rewards, const AgentExtras& extras = {});
  // Takes one agent out of the episode. It may join again.
  void leave(const Agent& agent, const Value& observation, double reward, Terminated terminated,
             const Extras& extras = {});
  // Ends all agents that are left. If they are terminated, they need no observation.
  void end(const ByAgent<Value>& observations, const ByAgent<double>& rewards,
           Terminated terminated, const Stats& stats = {}, const AgentExtras& extras = {});

 private:
  friend class Client;
  explicit Episode(std::shared_ptr<detail::EpisodeHandle> handle) : handle_(std::move(handle)) {}
  detail::EpisodeHandle& handle() const;

  std::shared_ptr<detail::EpisodeHandle> handle_;
};

}  // namespace bridge_client
