// Checks what calls hand in, and packs it as pending rows. It moves no episode on.
#pragma once

#include "wire/records.hpp"

namespace bridge_client::detail {

// Throws unless the episode can be played.
void check_open(const Record& record);
const LanePtr& lane_of(const Record& record, const Agent& agent);

class Packer {
 public:
  explicit Packer(const Declaration& declaration) : declaration_(declaration) {}

  // `call` is what errors name.
  void require_agents(bool several, const char* call) const;

  // A row of one lane. With `action` it is a logged one.
  void add_row(const LanePtr& lane, RowKind kind, const Value& observation, double reward,
               const Extras& extras, const Value* action = nullptr);
  // Rows for the agents in `observations`. With `actions` they are logged ones.
  void add_turn(const RecordPtr& record, const ByAgent<Value>& observations,
                const ByAgent<double>& rewards, const AgentExtras& extras,
                const ByAgent<Value>* actions = nullptr);
  void add_last_rows(const RecordPtr& record, RowKind kind, const ByAgent<Value>& observations,
                     const ByAgent<double>& rewards, const AgentExtras& extras);
  void add_end(const RecordPtr& record, const Stats& stats);

  const PendingRowsPtr pending = std::make_shared<PendingRows>();

 private:
  void add_state(const RecordPtr& record, const Value& state);

  const Declaration& declaration_;
};

}  // namespace bridge_client::detail
