// What a client remembers of its episodes, and what its calls hand in.
#pragma once

#include <deque>

#include "bridge_client/client.hpp"
#include "wire/layout.hpp"
#include "wire/observed_mask.hpp"

namespace bridge_client::detail {

struct DeclaredRole {
  std::string name;
  Layout observations, actions;
  Cells fallback;  // Empty for the last action.
  ObservedMask observed_mask{observations, actions};
};

// The spaces of a hello.
struct Declaration {
  explicit Declaration(const Options& options);

  bool multi_agent;
  std::vector<DeclaredRole> roles;
  std::optional<Layout> states;
};

struct Record;
using RecordPtr = std::shared_ptr<Record>;

// One agent's stay in an episode.
struct Lane {
  std::uint64_t number;
  RecordPtr record;
  std::uint32_t role;
  std::optional<Agent> agent;
  bool announced = false;
  // What it earned since its last row, between its turns.
  double carried_reward = 0;
  Cells last_observation = {}, last_action = {};
  std::vector<float> policy_state = {};
};
using LanePtr = std::shared_ptr<Lane>;

// The state of one episode.
struct Record {
  std::uint64_t number = 0;
  std::uint32_t copy = 0;
  bool train = true;
  std::optional<std::uint64_t> seed;
  std::string options;
  bool granted = false, announced = false, begun = false, continued = false;
  bool aborted = false, closed = false, has_state = false;
  double total_reward = 0;
  // A one-agent episode keeps its lane under 0. Lanes refer back, so closing must clear this.
  ByAgent<LanePtr> lanes;
};

// The numbers are those of the protocol.
enum class RowKind { act, terminated, truncated, sampled, logged, fallback };

inline bool is_last(RowKind kind) {
  return kind == RowKind::terminated || kind == RowKind::truncated;
}
inline bool is_given(RowKind kind) { return kind >= RowKind::sampled; }

struct Row {
  LanePtr lane;
  RowKind kind = RowKind::act;
  double reward = 0;  // With the lane's carried reward.
  Cells observation, mask, action;
  std::string info;
  // From local inference.
  std::vector<float> sample;
  std::optional<std::vector<float>> next_state;
  float log_probability = 0;
  std::uint64_t policy_version = 0;
};

struct End {
  RecordPtr record;
  Stats stats;
  bool abandoned;
};

// What one call adds to a Step: one tick. All of it has been checked.
struct PendingRows {
  std::vector<Row> rows;
  std::vector<std::pair<LanePtr, double>> rewards_between_turns;
  std::vector<std::pair<RecordPtr, Cells>> states;
  std::optional<End> end;
  std::size_t bytes = 0;  // No less than it takes in a Step.
  // Its caller has stopped waiting for the server's actions, and applied the rows' own.
  bool late = false;
};
using PendingRowsPtr = std::shared_ptr<PendingRows>;

struct Step {
  std::vector<PendingRowsPtr> calls;
  std::vector<PendingRowsPtr> applied;  // The late rows of the previous Step.
  std::vector<RecordPtr> offers;
  std::uint64_t policy_version = 0;
  bool last = false;
};

}  // namespace bridge_client::detail
