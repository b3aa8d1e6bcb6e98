#include "bridge_client/client.hpp"

#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "bridge_client/errors.hpp"
#include "sessions/session.hpp"
#include "steps/packer.hpp"
#include "text.hpp"

namespace bridge_client {

using namespace detail;

namespace {

std::string host_and_process() {
  char host[256] = "";
  gethostname(host, sizeof host - 1);
  return host + (":" + std::to_string(getpid()));
}

void check_duration(std::optional<double> seconds, const std::string& name) {
  if (seconds && !(*seconds > 0 && std::isfinite(*seconds))) {
    throw InvalidData(name + ": expected seconds above 0, got " + show(*seconds) + ".");
  }
}

void check(const Options& options) {
  if (!(options.timeout_s >= 0)) {
    throw InvalidData("timeout_s: expected seconds from 0, got " + show(options.timeout_s) + ".");
  }
  check_duration(options.action_deadline_s, "action_deadline_s");
  check_duration(options.period_s, "period_s");
  bool has_fallback = options.fallback_action.kind() != Value::Kind::none;
  for (const auto& role : options.roles) {
    has_fallback |= role.second.fallback_action.kind() != Value::Kind::none;
  }
  if (has_fallback && !options.action_deadline_s) {
    throw InvalidData("fallback_action: it needs action_deadline_s.");
  }
  if (options.inference_mode == InferenceMode::local && !has_local_inference()) {
    throw BridgeError(
        "Local inference needs onnxruntime. Build bridge_client with "
        "-DBRIDGE_CLIENT_ONNX=ON.");
  }
  require_utf8(options.name, "name");
}

template <class T>
void check_count(const std::vector<T>& values, const char* name, std::size_t count, bool optional) {
  if (values.size() == count || (optional && values.empty())) return;
  throw InvalidData(name + (": expected " + grouped(count)) + ", one for each episode, got " +
                    grouped(values.size()) + ".");
}

// Packs each episode's part with `add`, and returns the rows with their actions.
template <class Observation, class Reward, class Extra, class Add>
PendingRowsPtr ask_for_all(Session& session, const std::vector<EpisodeHandle*>& episodes,
                           const std::vector<Observation>& observations,
                           const std::vector<Reward>& rewards, const std::vector<Extra>& extras,
                           Add add) {
  check_count(observations, "observations", episodes.size(), false);
  check_count(rewards, "rewards", episodes.size(), true);
  check_count(extras, "extras", episodes.size(), true);
  Packer packer(session.declaration);
  packer.require_agents(!std::is_same_v<Observation, Value>, "act");
  const std::lock_guard lock(session.mutex);
  for (std::size_t i = 0; i < episodes.size(); ++i) {
    try {
      check_open(*episodes[i]->record);
      add(packer, episodes[i]->record, observations[i], rewards.empty() ? Reward() : rewards[i],
          extras.empty() ? Extra() : extras[i]);
    } catch (const InvalidData& error) {
      throw InvalidData("episodes[" + std::to_string(i) + "]: " + error.what());
    }
  }
  session.ask(packer.pending);
  for (const EpisodeHandle* episode : episodes) check_open(*episode->record);
  return packer.pending;
}

}  // namespace

Client connect(const Options& given) {
  check(given);
  Options options = given;
  if (options.name.empty()) options.name = host_and_process();
  if (!options.on_warning) {
    options.on_warning = [](const std::string& text) {
      std::fprintf(stderr, "%s\n", text.c_str());
    };
  }
  return Client(std::make_shared<Session>(std::move(options)));
}

Client& Client::operator=(Client&& other) noexcept {
  if (this != &other) {
    close();
    session_ = std::move(other.session_);
  }
  return *this;
}

Client::~Client() { close(); }

void Client::close() noexcept {
  if (session_) session_->close();
}

Session& Client::session() const {
  if (!session_) throw InvalidData("This Client was moved from.");
  return *session_;
}

Summary Client::summary() const {
  const std::lock_guard lock(session().mutex);
  return session_->counts.summary();
}

Episode Client::start_episode(bool train) {
  const std::lock_guard lock(session().mutex);
  return Episode(std::make_shared<EpisodeHandle>(session_, session_->open(train)));
}

std::vector<EpisodeHandle*> Client::own(const std::vector<Episode>& episodes) const {
  std::vector<EpisodeHandle*> handles;
  for (const Episode& episode : episodes) {
    handles.push_back(&episode.handle());
    if (handles.back()->session != session_) {
      throw InvalidData("episodes: expected episodes that this client started.");
    }
  }
  if (std::set(handles.begin(), handles.end()).size() != handles.size()) {
    throw InvalidData("episodes: one of them is there twice.");
  }
  return handles;
}

std::vector<Value> Client::act(const std::vector<Episode>& episodes,
                               const std::vector<Value>& observations,
                               const std::vector<double>& rewards,
                               const std::vector<Extras>& extras) {
  const auto add = [](Packer& packer, const RecordPtr& record, const auto&... given) {
    packer.add_row(record->lanes.begin()->second, RowKind::act, given...);
  };
  const auto pending = ask_for_all(session(), own(episodes), observations, rewards, extras, add);
  std::vector<Value> actions;
  const Layout& layout = session_->declaration.roles.front().actions;
  for (const Row& row : pending->rows) actions.push_back(layout.unpack(row.action));
  return actions;
}

std::vector<ByAgent<Value>> Client::act(const std::vector<Episode>& episodes,
                                        const std::vector<ByAgent<Value>>& observations,
                                        const std::vector<ByAgent<double>>& rewards,
                                        const std::vector<AgentExtras>& extras) {
  const auto add = [](Packer& packer, const auto&... given) { packer.add_turn(given...); };
  const auto pending = ask_for_all(session(), own(episodes), observations, rewards, extras, add);
  std::vector<ByAgent<Value>> actions(episodes.size());
  auto row = pending->rows.cbegin();
  for (std::size_t i = 0; i < episodes.size(); ++i) {
    for (; actions[i].size() < observations[i].size(); ++row) {
      const Layout& layout = session_->declaration.roles[row->lane->role].actions;
      actions[i][*row->lane->agent] = layout.unpack(row->action);
    }
  }
  return actions;
}

}  // namespace bridge_client
