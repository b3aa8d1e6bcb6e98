#include "bridge_client/episode.hpp"

#include "bridge_client/errors.hpp"
#include "sessions/session.hpp"
#include "steps/packer.hpp"
#include "text.hpp"
#include "wire/json.hpp"

namespace bridge_client {

using namespace detail;

namespace {

// One call on an open episode, with the session's mutex held.
struct Call {
  Call(const EpisodeHandle& handle, bool several_agents, const char* name)
      : session(*handle.session),
        record(handle.record),
        lock(session.mutex),
        packer(session.declaration) {
    check_open(*record);
    packer.require_agents(several_agents, name);
  }

  const LanePtr& sole_lane() const { return record->lanes.begin()->second; }

  void ask() {
    session.ask(packer.pending);
    check_open(*record);
  }

  Value action_of(const Row& row) const {
    return session.declaration.roles[row.lane->role].actions.unpack(row.action);
  }

  Session& session;
  const RecordPtr& record;
  const std::lock_guard<std::mutex> lock;
  Packer packer;
};

RowKind last_kind(Terminated terminated) {
  return terminated.value ? RowKind::terminated : RowKind::truncated;
}

template <class T>
T read_option(const std::string& options, const std::string& key, std::optional<T> Json::*field,
              const T& otherwise, const char* expected) {
  const Json all = Json::parse(options, "options");
  const Json* found = all.find(key);
  if (!found) return otherwise;
  if (found->*field) return *(found->*field);
  throw InvalidData("options[" + in_quotes(key) + "]: expected " + expected + ", got " +
                    options.substr(0, 200) + ".");
}

}  // namespace

std::string Agent::str() const {
  const auto* number = std::get_if<std::int64_t>(&id_);
  return number ? std::to_string(*number) : std::get<std::string>(id_);
}

EpisodeHandle& Episode::handle() const {
  if (!handle_) throw InvalidData("This Episode was moved from.");
  return *handle_;
}

std::optional<std::uint64_t> Episode::seed() const { return handle().record->seed; }

const std::string& Episode::options() const { return handle().record->options; }

double Episode::option(const std::string& key, double otherwise) const {
  return read_option(options(), key, &Json::number, otherwise, "a number");
}

std::string Episode::option(const std::string& key, const std::string& otherwise) const {
  return read_option(options(), key, &Json::text, otherwise, "a text");
}

Value Episode::act(const Value& observation, double reward, const Extras& extras) {
  Call call(handle(), false, "act");
  call.packer.add_row(call.sole_lane(), RowKind::act, observation, reward, extras);
  call.ask();
  return call.action_of(call.packer.pending->rows.front());
}

void Episode::log_action(const Value& observation, const Value& action, double reward,
                         const Extras& extras) {
  Call call(handle(), false, "log_action");
  call.packer.add_row(call.sole_lane(), RowKind::logged, observation, reward, extras, &action);
  call.session.log(call.packer.pending);
}

void Episode::end(const Value& observation, double reward, Terminated terminated,
                  const Stats& stats, const Extras& extras) {
  Call call(handle(), false, "end");
  call.packer.add_row(call.sole_lane(), last_kind(terminated), observation, reward, extras);
  call.packer.add_end(call.record, stats);
  call.session.tell(call.packer.pending);
}

void Episode::join(const Agent& agent, const std::string& role) {
  Call call(handle(), true, "join");
  require_utf8(agent.str(), "agent");
  if (call.record->lanes.count(agent)) {
    throw InvalidData("agent " + show(agent) + " has joined already.");
  }
  std::vector<std::string> names;
  for (const DeclaredRole& declared : call.session.declaration.roles)
    names.push_back(declared.name);
  const bool implied = role.empty() && names.size() == 1;
  const auto found = implied ? names.begin() : std::find(names.begin(), names.end(), role);
  if (found == names.end()) {
    throw InvalidData("role: expected one of " + show(names) + ", got " + in_quotes(role) + "." +
                      suggest(role, names));
  }
  call.session.join(call.record, agent, static_cast<std::uint32_t>(found - names.begin()));
}

ByAgent<Value> Episode::act(const ByAgent<Value>& observations, const ByAgent<double>& rewards,
                            const AgentExtras& extras) {
  Call call(handle(), true, "act");
  call.packer.add_turn(call.record, observations, rewards, extras);
  call.ask();
  ByAgent<Value> actions;
  for (const Row& row : call.packer.pending->rows) actions[*row.lane->agent] = call.action_of(row);
  return actions;
}

void Episode::log_action(const ByAgent<Value>& observations, const ByAgent<Value>& actions,
                         const ByAgent<double>& rewards, const AgentExtras& extras) {
  Call call(handle(), true, "log_action");
  call.packer.add_turn(call.record, observations, rewards, extras, &actions);
  call.session.log(call.packer.pending);
}

void Episode::leave(const Agent& agent, const Value& observation, double reward,
                    Terminated terminated, const Extras& extras) {
  Call call(handle(), true, "leave");
  const LanePtr& lane = lane_of(*call.record, agent);
  call.packer.add_row(lane, last_kind(terminated), observation, reward, extras);
  call.session.tell(call.packer.pending);
}

void Episode::end(const ByAgent<Value>& observations, const ByAgent<double>& rewards,
                  Terminated terminated, const Stats& stats, const AgentExtras& extras) {
  Call call(handle(), true, "end");
  call.packer.add_last_rows(call.record, last_kind(terminated), observations, rewards, extras);
  call.packer.add_end(call.record, stats);
  call.session.tell(call.packer.pending);
}

}  // namespace bridge_client
