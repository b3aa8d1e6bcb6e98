#include "sessions/session.hpp"

#include "bridge_client/errors.hpp"
#include "text.hpp"

namespace bridge_client::detail {
namespace {

constexpr double wait_slice_s = 0.1, goodbye_s = 5;
// An action that explores may drive a robot into a wall, if it is held for long.
constexpr double longest_repeat_s = 1;
// A look at the socket costs as much as a small policy's action.
constexpr std::chrono::milliseconds look_every(1);
// After a silence this long, a copy of the policy may be far behind.
constexpr std::chrono::seconds stale(1);
constexpr std::chrono::milliseconds background_period(50);
// Room for what a Step holds besides one call's rows, and for a row's or a statistic's small
// fields.
constexpr std::size_t envelope_bytes = 64, item_bytes = 128;

std::size_t total_bytes(const Cells& cells) {
  std::size_t bytes = 0;
  for (const auto& cell : cells) bytes += cell.size() + 8;
  return bytes;
}

std::size_t rough_size(const Declaration& declaration, const PendingRows& pending) {
  std::size_t bytes = item_bytes;
  for (const Row& row : pending.rows) {
    bytes += item_bytes + total_bytes(row.observation) + row.info.size();
    bytes +=
        row.sample.size() * sizeof(float) + (row.lane->agent ? row.lane->agent->str().size() : 0);
    for (const Leaf& leaf : declaration.roles[row.lane->role].actions.leaves()) {
      bytes += leaf.bytes + leaf.mask_bytes + 16;
    }
  }
  for (const auto& state : pending.states) bytes += item_bytes + total_bytes(state.second);
  if (pending.end) {
    for (const auto& statistic : pending.end->stats) bytes += item_bytes + statistic.first.size();
  }
  return bytes;
}

}  // namespace

Session::Session(Options options)
    : declaration(options), options_(std::move(options)), connection_(declaration, options_) {
  if (options_.inference_mode == InferenceMode::local) {
    policy_.emplace(declaration, options_.action_deadline_s.has_value());
  }
  connection_.dial();
  wait(never, [&] { return connection_.is_up() && !cold_; });
  if (policy_) {
    const auto seed = options_.seed ? options_.seed : connection_.welcome().seed;
    policy_->seed(seed ? *seed : std::random_device()());
  }
  background_ = std::thread(&Session::run_background, this);
}

RecordPtr Session::open(bool train) {
  check_usable();
  const Welcome& welcome = connection_.welcome();
  if (welcome.driven && !train && !welcome.evaluates) {
    throw InvalidData(
        "start_episode(false): this server is an env adapter, whose trainer decides what to learn "
        "from. Evaluate on the trainer's side, or use bridge-server.");
  }
  if (records_.size() >= welcome.max_open_episodes) {
    throw InvalidData("This would be open episode " + grouped(records_.size() + 1) +
                      ", and the limit is " + grouped(welcome.max_open_episodes) +
                      ". End some, or raise the server's --max-open-episodes.");
  }
  const auto record = std::make_shared<Record>();
  record->number = episodes_++;
  record->copy = free_copies_.empty() ? static_cast<std::uint32_t>(records_.size())
                                      : free_copies_.extract(free_copies_.begin()).value();
  record->train = train && !evaluate_;
  record->seed = options_.seed ? options_.seed : welcome.seed;
  if (record->seed) *record->seed += record->number;
  record->options = episode_options_.empty() ? "{}" : episode_options_;
  record->granted = !welcome.driven;
  records_[record->number] = record;
  if (!declaration.multi_agent) join(record, std::nullopt, 0);
  if (record->granted) return record;
  offering_ = record;
  try {
    wait(never, [&] { return record->granted; });
  } catch (...) {
    offering_ = nullptr;
    close_record(record);
    if (unanswered_ && !unanswered_->offers.empty()) start_over();
    throw;
  }
  offering_ = nullptr;
  return record;
}

void Session::join(const RecordPtr& record, const std::optional<Agent>& agent, std::uint32_t role) {
  record->lanes[agent.value_or(0)] = std::make_shared<Lane>(Lane{lanes_++, record, role, agent});
}

void Session::ask(const PendingRowsPtr& pending) {
  check_usable();
  bound_outbox();
  policy_ ? give(pending) : ask_server(pending);
}

void Session::log(const PendingRowsPtr& pending) {
  check_usable();
  if (connection_.welcome().driven) {
    throw InvalidData(
        "log_action: this server is an env adapter, whose trainer chooses every "
        "action. Use bridge-server.");
  }
  bound_outbox();
  give(pending);
}

void Session::tell(const PendingRowsPtr& pending) {
  if (closed_) throw BridgeError("The client is closed.");
  measure(pending);
  post(pending);
  take_note(*pending);
}

void Session::close() noexcept {
  const std::lock_guard only_one(closing_);
  {
    const std::lock_guard lock(resting_);
    if (closed_.exchange(true)) return;
  }
  wake_background_.notify_all();
  background_.join();
  // Whoever holds the mutex is waiting for the server, and soon sees `closed_`.
  const std::lock_guard lock(mutex);
  try {
    if (!stopped_) say_goodbye();
  } catch (const std::exception&) {
    // The server has gone, or has ended the stream in answer.
  }
  connection_.disown();
}

void Session::check_usable() {
  if (stopped_) std::rethrow_exception(stopped_);
  if (closed_) throw BridgeError("The client is closed.");
  if (background_error_) std::rethrow_exception(std::exchange(background_error_, nullptr));
}

// Refuses what can never be sent, since that would block every later Step.
void Session::measure(const PendingRowsPtr& pending) const {
  const std::uint64_t limit = connection_.welcome().max_message_bytes;
  pending->bytes = rough_size(declaration, *pending);
  if (pending->bytes + envelope_bytes <= limit) return;
  Step alone;
  alone.calls = {pending};
  if (const auto size = connection_.encode(alone).size() + envelope_bytes; size > limit) {
    throw InvalidData("This step takes " + grouped(size) +
                      " bytes, and the limit for one message " + "is " + grouped(limit) +
                      ". Send fewer episodes at once, or raise the " +
                      "server's --max-message-bytes.");
  }
}

void Session::ask_server(const PendingRowsPtr& pending) {
  const auto deadline_s = options_.action_deadline_s;
  const Time until = deadline_s ? in_seconds(*deadline_s) : never;
  measure(pending);
  post(asking_ = pending);
  try {
    if (wait(until, [&] { return !asking_; })) {
      repeating_since_.reset();
      broken_off_ = false;
    } else {
      fall_back(pending);
    }
  } catch (...) {
    withdraw(pending);
    throw;
  }
  take_note(*pending);
}

void Session::fall_back(const PendingRowsPtr& pending) {
  asking_ = nullptr;
  for (const Row& row : pending->rows) {
    if (declaration.roles[row.lane->role].fallback.empty()) limit_repeats();
  }
  pending->late = is_unanswered(pending);
  for (Row& row : pending->rows) {
    const DeclaredRole& role = declaration.roles[row.lane->role];
    const Cells& wanted = role.fallback.empty() ? row.lane->last_action : role.fallback;
    row.action = role.actions.nearest_legal(wanted, row.mask);
    if (!pending->late) row.kind = RowKind::fallback;
  }
}

void Session::limit_repeats() {
  if (!repeating_since_) repeating_since_ = Clock::now();
  if (seconds_since(*repeating_since_) < longest_repeat_s) return;
  // What the simulator sees next follows from no action of ours. Once is enough, and a new dial at
  // each call would never get through.
  if (!std::exchange(broken_off_, true)) {
    connection_.dial_afresh();
    forget();
  }
  throw ServerUnavailable("No action has come in time for " + show(longest_repeat_s) +
                          " s, and the last one is not repeated for longer. Check the server and "
                          "the deadline. To play on through such a gap, give a safe "
                          "fallback_action.");
}

// Rows that bring their actions, and wait only if the server is far behind.
void Session::give(const PendingRowsPtr& pending) {
  const auto deadline_s = options_.action_deadline_s;
  const Time now = Clock::now();
  if (policy_ && !deadline_s && !unanswered_ && now - replied_at_ > stale) cold_ = true;
  const auto is_ready = [&] { return !cold_ && !is_full(); };
  if (!is_ready() || now - pumped_at_ > look_every) {
    pump(now);
    // Half of the deadline is kept for the action itself.
    wait(deadline_s ? in_seconds(*deadline_s / 2) : never, is_ready);
  }
  if (policy_) policy_->decide(pending->rows);
  tell(pending);
}

// The rows' call has succeeded.
void Session::take_note(const PendingRows& pending) {
  counts.count(pending);
  for (const auto& [lane, reward] : pending.rewards_between_turns) lane->carried_reward += reward;
  for (const Row& row : pending.rows) {
    Lane& lane = *row.lane;
    lane.record->begun = true;
    lane.carried_reward = 0;
    if (lane.agent) lane.last_observation = row.observation;
    if (options_.action_deadline_s) lane.last_action = row.action;
    if (row.next_state) lane.policy_state = *row.next_state;
    if (is_last(row.kind)) lane.record->lanes.erase(lane.agent.value_or(0));
  }
  if (pending.end) close_record(pending.end->record);
}

void Session::close_record(RecordPtr record, bool aborted) {
  record->closed = true;
  record->aborted = aborted;
  record->lanes.clear();
  records_.erase(record->number);
  free_copies_.insert(record->copy);
}

bool Session::wait(Time until, const std::function<bool()>& done) {
  for (Time ask_at = in_seconds(wait_slice_s); !done();) {
    if (closed_ && !leaving_) throw BridgeError("The client is closed.");
    if (Clock::now() >= ask_at) {
      if (options_.interrupted && options_.interrupted()) {
        throw BridgeError("The wait for the server was interrupted.");
      }
      ask_at = in_seconds(wait_slice_s);
    }
    const bool last_look = Clock::now() >= until;
    pump(std::min(until, ask_at));
    if (last_look) return done();
  }
  return true;
}

void Session::say_goodbye() {
  if (!connection_.is_up() && outbox_.empty()) return;
  leaving_ = true;
  connection_.prepare_to_leave();
  wait(in_seconds(goodbye_s), [&] { return left_; });
}

void Session::run_background() {
  std::unique_lock rest(resting_);
  while (!wake_background_.wait_for(rest, background_period, [&] { return closed_.load(); })) {
    const std::unique_lock lock(mutex, std::try_to_lock);
    if (!lock || stopped_ || background_error_) continue;
    try {
      pump(Clock::now());
    } catch (const ServerUnavailable&) {
      // A call that does not wait for the server would never find out.
      if (policy_ || options_.action_deadline_s) background_error_ = std::current_exception();
    } catch (...) {
      background_error_ = std::current_exception();
    }
  }
}

EpisodeHandle::~EpisodeHandle() {
  const std::lock_guard lock(session->mutex);
  if (record->closed) return;
  try {
    const auto pending = std::make_shared<PendingRows>();
    pending->end = End{record, {}, true};
    session->tell(pending);
  } catch (const std::exception&) {
    record->lanes.clear();  // The client is closed.
  }
}

}  // namespace bridge_client::detail
