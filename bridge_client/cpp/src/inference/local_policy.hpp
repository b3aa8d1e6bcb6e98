// The policy that a client with local inference acts from, as its versions come.
#pragma once

#include <future>

#include "inference/graph.hpp"
#include "wire/messages.hpp"

namespace bridge_client::detail {

class LocalPolicy {
 public:
  // In real time a new version loads on another thread, and the old one acts until it has.
  LocalPolicy(const Declaration& declaration, bool real_time)
      : declaration_(declaration), real_time_(real_time) {}

  void seed(std::uint64_t value) { random_.seed(value); }
  // The latest that this server sent; 0 for none.
  std::uint64_t newest_version() const { return newest_version_; }

  void receive(Policy policy);
  // The server that numbered the versions is gone.
  void forget();
  // Gives ACT rows their actions, and makes them given rows. Logged ones only move the state on.
  void decide(std::vector<Row>& rows);

 private:
  void load_newest();

  const Declaration& declaration_;
  const bool real_time_;
  std::mt19937_64 random_;
  std::optional<Policy> waiting_;
  std::future<std::unique_ptr<Graph>> loading_;
  std::unique_ptr<Graph> graph_;
  std::uint64_t newest_version_ = 0, loading_version_ = 0, version_ = 0;
};

}  // namespace bridge_client::detail
