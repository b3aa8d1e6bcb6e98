// The part of Session that sends Steps and takes in their Replies.
#include "bridge_client/errors.hpp"
#include "sessions/session.hpp"
#include "text.hpp"

namespace bridge_client::detail {
namespace {

// What asks for nothing waits this long for another Step, and then goes alone.
constexpr double linger_s = 0.1;
// The outbox is full at this size, if not before. With a deadline it may grow to twice as much.
constexpr std::size_t full_bytes = 16 << 20;
// The server's limit on the rows, and on the states, after a Step's first tick.
constexpr std::size_t most_later_rows = 1024;

bool fits(const Layout& layout, const Cells& cells) {
  const auto same_size = [](const Leaf& leaf, const auto& cell) {
    return leaf.bytes == cell.size();
  };
  const auto& leaves = layout.leaves();
  return std::equal(leaves.begin(), leaves.end(), cells.begin(), cells.end(), same_size);
}

}  // namespace

void Session::post(const PendingRowsPtr& pending) {
  if (outbox_.empty()) outbox_since_ = Clock::now();
  outbox_.push_back(pending);
  outbox_rows_ += pending->rows.size();
  outbox_bytes_ += pending->bytes;
}

void Session::unpost(const PendingRows& pending) {
  outbox_rows_ -= pending.rows.size();
  outbox_bytes_ -= pending.bytes;
}

bool Session::is_full() const {
  return outbox_rows_ >= upload_rows_ || outbox_bytes_ >= full_bytes;
}

// A simulator with a deadline cannot be held back, so its steps must give way.
void Session::bound_outbox() {
  if (outbox_bytes_ <= 2 * full_bytes || !options_.action_deadline_s) return;
  options_.on_warning("The server at " + connection_.address() + " is not keeping up, so " +
                      grouped(outbox_rows_) + " steps are dropped.");
  connection_.dial_afresh();
  forget();
}

bool Session::is_unanswered(const PendingRowsPtr& pending) const {
  return unanswered_ && !unanswered_->calls.empty() && unanswered_->calls.back() == pending;
}

// Takes back the rows of a call that has failed.
void Session::withdraw(const PendingRowsPtr& pending) {
  asking_ = nullptr;
  if (is_unanswered(pending)) {
    start_over();
  } else if (!outbox_.empty() && outbox_.back() == pending) {
    unpost(*pending);
    outbox_.pop_back();
  }
}

// Moves on by one event, and waits for it no longer than `until`.
void Session::pump(Time until) {
  std::string refusal;
  try {
    if (!unanswered_ && is_due()) connection_.is_up() ? send_step() : connection_.dial();
    const Connection::Event event = connection_.poll(until);
    pumped_at_ = Clock::now();
    if (event == Connection::Event::new_server) {
      forget();
    } else if (event == Connection::Event::replied) {
      Reply reply = connection_.take_reply();
      refusal = reply.refusal;
      if (refusal.empty()) apply_reply(std::move(reply));
    }
  } catch (const ServerStopped&) {
    stopped_ = std::current_exception();
    throw;
  } catch (...) {
    start_over();
    throw;
  }
  if (!refusal.empty()) apply_refusal(refusal);
}

bool Session::is_due() const {
  if (cold_ || asking_ || offering_ || leaving_) return true;
  return !outbox_.empty() && (is_full() || seconds_since(outbox_since_) > linger_s);
}

void Session::send_step() {
  Step step;
  std::size_t rows = 0;
  for (const PendingRowsPtr& pending : outbox_) {
    rows += std::max(pending->rows.size(), pending->states.size());
    if (cold_ || (rows > most_later_rows && !step.calls.empty())) break;
    step.calls.push_back(pending);
  }
  if (policy_) step.policy_version = policy_->newest_version();
  step.applied = applied_;
  std::string message;
  for (;; step.calls.resize(step.calls.size() / 2)) {
    const bool takes_all = step.calls.size() == outbox_.size();
    step.last = leaving_ && takes_all;
    step.offers.assign(offering_ && takes_all ? 1 : 0, offering_);
    message = connection_.encode(step);
    if (step.calls.size() <= 1 || message.size() <= connection_.welcome().max_message_bytes) break;
  }
  for (const PendingRowsPtr& pending : step.calls) {
    unpost(*pending);
    outbox_.pop_front();
  }
  unanswered_ = std::move(step);
  connection_.send(std::move(message));
}

void Session::apply_reply(Reply reply) {
  applied_.clear();
  for (const std::uint64_t number : reply.aborted) {
    if (records_.count(number)) close_record(records_[number], true);
  }
  for (const PendingRowsPtr& pending : unanswered_->calls) apply_to_rows(pending, reply);
  for (Grant& grant : reply.grants) {
    if (!offering_ || offering_->number != grant.episode) continue;
    offering_->granted = true;
    offering_->options = grant.options.empty() ? "{}" : std::move(grant.options);
    if (grant.seed) offering_->seed = grant.seed;
  }
  if (!reply.options.empty()) episode_options_ = std::move(reply.options);
  if (policy_ && reply.policy && !leaving_) {
    upload_rows_ = std::max<std::size_t>(reply.policy->upload_rows, 1);
    policy_->receive(std::move(*reply.policy));
  }
  evaluate_ = policy_ && reply.evaluate;
  cold_ = policy_ && !policy_->newest_version() && !leaving_;
  left_ = unanswered_->last;
  replied_at_ = Clock::now();
  if (is_unanswered(asking_)) asking_ = nullptr;
  unanswered_.reset();
}

void Session::apply_to_rows(const PendingRowsPtr& pending, Reply& reply) {
  if (pending->late) applied_.push_back(pending);
  for (const auto& state : pending->states) state.first->announced = true;
  for (Row& row : pending->rows) {
    Lane& lane = *row.lane;
    lane.announced = lane.record->announced = true;
    if (row.kind != RowKind::act || pending->late || lane.record->aborted) continue;
    const auto found = reply.actions.find(lane.number);
    if (found == reply.actions.end() ||
        !fits(declaration.roles[lane.role].actions, found->second)) {
      throw BridgeError("The server broke the protocol: expected an action for each row.");
    }
    row.action = std::move(found->second);
  }
}

void Session::apply_refusal(const std::string& refusal) {
  if (!is_unanswered(asking_)) {
    // No call can take these rows back, and later ones build on them.
    start_over();
    throw InvalidData("The server refused earlier steps, which are dropped: " + refusal);
  }
  outbox_since_ = Clock::now();
  for (const PendingRowsPtr& pending : unanswered_->calls) post(pending);
  unanswered_.reset();
  throw InvalidData(refusal);
}

void Session::start_over() {
  connection_.disown();
  forget();
}

// The server knows nothing of this client. Open episodes go on there, unless it is driven.
void Session::forget() {
  const Welcome& welcome = connection_.welcome();
  episode_options_ = welcome.options;
  unanswered_.reset();
  applied_.clear();
  outbox_.clear();
  outbox_rows_ = outbox_bytes_ = 0;
  evaluate_ = false;
  left_ = leaving_;
  cold_ = policy_ || options_.action_deadline_s;
  if (policy_) policy_->forget();
  for (auto item = records_.begin(); item != records_.end();) {
    const RecordPtr record = (item++)->second;
    record->continued |= record->announced || record->begun;
    record->announced = false;
    for (const auto& lane : record->lanes) lane.second->announced = false;
    if (!welcome.driven) {
      record->granted = true;
    } else if (record->granted) {
      close_record(record, true);
    }
  }
  if (welcome.driven) asking_ = nullptr;
  if (asking_) post(asking_);
}

}  // namespace bridge_client::detail
