#include "steps/packer.hpp"

#include "bridge_client/errors.hpp"
#include "text.hpp"
#include "wire/json.hpp"
#include "wire/numbers.hpp"

namespace bridge_client::detail {
namespace {

template <class T>
T entry(const ByAgent<T>& values, const Agent& agent) {
  const auto found = values.find(agent);
  return found == values.end() ? T() : found->second;
}

template <class... Maps>
void check_agents(const Record& record, const Maps&... maps) {
  const auto check = [&](const auto& map) {
    for (const auto& item : map) lane_of(record, item.first);
  };
  (check(maps), ...);
}

Extras extras_of(const AgentExtras& extras, const Agent& agent) {
  return {entry(extras.mask, agent), entry(extras.info, agent)};
}

DeclaredRole declare(const std::string& name, const Role& role, const std::string& where) {
  if (role.observation_space.kind() == Space::Kind::none ||
      role.action_space.kind() == Space::Kind::none) {
    throw InvalidData(where.empty()
                          ? "connect() needs observation_space and action_space, or roles."
                          : where + " needs an observation_space and an action_space.");
  }
  DeclaredRole declared{name, Layout(role.observation_space), Layout(role.action_space), {}};
  if (role.fallback_action.kind() != Value::Kind::none) {
    const std::string label = (where.empty() ? "" : where + ".") + "fallback_action";
    declared.fallback = declared.actions.pack_action(role.fallback_action, {}, label);
  }
  return declared;
}

}  // namespace

Declaration::Declaration(const Options& options) : multi_agent(!options.roles.empty()) {
  if (options.state_space.kind() != Space::Kind::none) states.emplace(options.state_space);
  if (!multi_agent) {
    const Role sole{options.observation_space, options.action_space, options.fallback_action};
    roles.push_back(declare("default", sole, ""));
    return;
  }
  if (options.observation_space.kind() != Space::Kind::none ||
      options.action_space.kind() != Space::Kind::none) {
    throw InvalidData("connect() takes observation_space and action_space, or roles; not both.");
  }
  if (options.fallback_action.kind() != Value::Kind::none) {
    throw InvalidData("fallback_action: with several agents, each Role has its own.");
  }
  for (const auto& [name, role] : options.roles) {
    require_utf8(name, "roles: a name");
    roles.push_back(declare(name, role, "roles[" + in_quotes(name) + "]"));
  }
}

void check_open(const Record& record) {
  if (record.aborted) throw EpisodeAborted("The trainer has reset this episode. Start another.");
  if (record.closed) {
    throw InvalidData("This episode has ended. Start another with client.start_episode().");
  }
}

const LanePtr& lane_of(const Record& record, const Agent& agent) {
  if (const auto found = record.lanes.find(agent); found != record.lanes.end())
    return found->second;
  std::vector<std::string> present;
  for (const auto& item : record.lanes) present.push_back(item.first.str());
  throw InvalidData("agent " + show(agent) + " is not in this episode. Call episode.join(agent, " +
                    "role) first." + suggest(agent.str(), present));
}

void Packer::require_agents(bool several, const char* call) const {
  if (several == declaration_.multi_agent) return;
  throw InvalidData(several
                        ? std::string("This ") + call +
                              "() is for several agents. Give connect() their roles."
                        : std::string(call) + "(): with several agents, expected a " +
                              "ByAgent<Value> of observations and a ByAgent<double> of rewards.");
}

void Packer::add_row(const LanePtr& lane, RowKind kind, const Value& observation, double reward,
                     const Extras& extras, const Value* action) {
  const DeclaredRole& role = declaration_.roles[lane->role];
  Row row;
  row.lane = lane;
  row.kind = kind;
  try {
    row.observation = role.observations.pack(observation, "observation");
    row.reward = finite_number(reward + lane->carried_reward, "reward");
    row.mask = role.actions.pack_mask(extras.mask, !is_last(kind));
    // A demonstrator may have done what the observation rules out.
    if (row.mask.empty() && !action) row.mask = role.observed_mask.read(row.observation);
    if (action) row.action = role.actions.pack_action(*action, row.mask, "action");
    if (!extras.info.empty()) {
      require_utf8(extras.info, "info");
      row.info = Json::normalize(extras.info, "info");
    }
  } catch (const InvalidData& error) {
    if (!lane->agent) throw;
    throw InvalidData("agent " + show(*lane->agent) + ": " + error.what());
  }
  const bool needs_state = lane->record->has_state && lane->record->train && !lane->agent;
  if (kind == RowKind::truncated && needs_state && extras.state.kind() == Value::Kind::none) {
    throw InvalidData(
        "state: missing. An episode that is cut short needs its last state, from which the rest "
        "of its return is estimated.");
  }
  add_state(lane->record, extras.state);
  pending->rows.push_back(std::move(row));
}

void Packer::add_turn(const RecordPtr& record, const ByAgent<Value>& observations,
                      const ByAgent<double>& rewards, const AgentExtras& extras,
                      const ByAgent<Value>* actions) {
  check_agents(*record, rewards, extras.mask, extras.info);
  if (actions) {
    for (const auto& item : *actions) {
      if (observations.count(item.first)) continue;
      throw InvalidData("observation: agent " + show(item.first) + " has an action, and none.");
    }
  }
  for (const auto& [agent, observation] : observations) {
    const Value action = actions ? entry(*actions, agent) : Value();
    add_row(lane_of(*record, agent), actions ? RowKind::logged : RowKind::act, observation,
            entry(rewards, agent), extras_of(extras, agent), actions ? &action : nullptr);
  }
  for (const auto& [agent, reward] : rewards) {
    if (observations.count(agent)) continue;
    const LanePtr& lane = lane_of(*record, agent);
    finite_number(reward + lane->carried_reward, "reward[" + show(agent) + "]");
    pending->rewards_between_turns.emplace_back(lane, reward);
  }
  add_state(record, extras.state);
}

void Packer::add_last_rows(const RecordPtr& record, RowKind kind,
                           const ByAgent<Value>& observations, const ByAgent<double>& rewards,
                           const AgentExtras& extras) {
  check_agents(*record, observations, rewards, extras.mask, extras.info);
  for (const auto& [agent, lane] : record->lanes) {
    const Layout& layout = declaration_.roles[lane->role].observations;
    Value last;
    if (observations.count(agent)) {
      last = observations.at(agent);
    } else if (lane->last_observation.empty()) {
      // It never acted, so nothing learns from this row; it carries the reward.
      last = layout.unpack(layout.nearest_legal({}, {}));
    } else if (kind == RowKind::terminated) {
      last = layout.unpack(lane->last_observation);
    } else {
      throw InvalidData("observation: agent " + show(agent) +
                        " is missing. An agent that is cut short needs its last observation, "
                        "from which the rest of its return is estimated.");
    }
    add_row(lane, kind, last, entry(rewards, agent), extras_of(extras, agent));
  }
  add_state(record, extras.state);
}

void Packer::add_end(const RecordPtr& record, const Stats& stats) {
  for (const auto& [name, number] : stats) {
    require_utf8(name, "stats: a name");
    finite_number(number, "stats[" + in_quotes(name) + "]");
  }
  pending->end = End{record, stats, false};
}

void Packer::add_state(const RecordPtr& record, const Value& state) {
  if (state.kind() == Value::Kind::none) return;
  if (!declaration_.states) {
    throw InvalidData("state: this client has no state_space. Give one to connect().");
  }
  pending->states.emplace_back(record, declaration_.states->pack(state, "state"));
  record->has_state = true;
}

}  // namespace bridge_client::detail
