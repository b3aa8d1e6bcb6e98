// What a client has told the server, and what it has yet to tell it.
//
// Calls put their pending rows into the outbox. A Step takes them from there, and the next Step
// waits for its Reply. Whoever holds the mutex moves that on: a call that waits, or else the
// background thread. session.cpp has the calls, and exchange.cpp the Steps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "inference/local_policy.hpp"
#include "steps/play_counts.hpp"
#include "transport/connection.hpp"

namespace bridge_client::detail {

// Callers hold `mutex`, except for `close`.
class Session {
 public:
  // Returns once the server has welcomed the client.
  explicit Session(Options options);

  // Begins an episode. Under a driven server it waits for the grant.
  RecordPtr open(bool train);
  void join(const RecordPtr& record, const std::optional<Agent>& agent, std::uint32_t role);
  // Fills in the actions of the pending rows, except for episodes that get aborted.
  void ask(const PendingRowsPtr& pending);
  void log(const PendingRowsPtr& pending);
  // Closes lanes, or an episode. The server hears of it with the next Step.
  void tell(const PendingRowsPtr& pending);
  void close() noexcept;

  const Declaration declaration;
  std::mutex mutex;
  PlayCounts counts;

 private:
  void check_usable();
  void measure(const PendingRowsPtr& pending) const;
  void ask_server(const PendingRowsPtr& pending);
  void fall_back(const PendingRowsPtr& pending);
  void limit_repeats();
  void give(const PendingRowsPtr& pending);
  void take_note(const PendingRows& pending);
  void close_record(RecordPtr record, bool aborted = false);
  // Moves things on until `done`. Returns false if `until` comes first.
  bool wait(Time until, const std::function<bool()>& done);
  void say_goodbye();
  void run_background();

  void post(const PendingRowsPtr& pending);
  void unpost(const PendingRows& pending);
  bool is_full() const;
  void bound_outbox();
  bool is_unanswered(const PendingRowsPtr& pending) const;
  void withdraw(const PendingRowsPtr& pending);
  void pump(Time until);
  bool is_due() const;
  void send_step();
  void apply_reply(Reply reply);
  void apply_refusal(const std::string& refusal);
  void apply_to_rows(const PendingRowsPtr& pending, Reply& reply);
  void start_over();
  void forget();

  const Options options_;
  Connection connection_;
  std::optional<LocalPolicy> policy_;

  std::map<std::uint64_t, RecordPtr> records_;
  std::set<std::uint32_t> free_copies_;
  std::uint64_t episodes_ = 0, lanes_ = 0;
  std::string episode_options_;
  bool evaluate_ = false;

  std::deque<PendingRowsPtr> outbox_;
  std::size_t outbox_rows_ = 0, outbox_bytes_ = 0, upload_rows_ = 256;
  Time outbox_since_, pumped_at_, replied_at_;
  std::vector<PendingRowsPtr> applied_;
  std::optional<Step> unanswered_;
  // What the call that is under way waits for.
  PendingRowsPtr asking_;
  RecordPtr offering_;
  // An empty Step is due, whose Reply says that the server can act.
  bool cold_ = false;
  bool leaving_ = false, left_ = false;
  // Since when no action has come in time, and whether a call has thrown for that.
  std::optional<Time> repeating_since_;
  bool broken_off_ = false;

  // The end of the run stays; another error is thrown once, by the next call.
  std::exception_ptr stopped_, background_error_;
  std::atomic<bool> closed_{false};
  std::mutex closing_, resting_;
  std::condition_variable wake_background_;
  std::thread background_;
};

// What the copies of an Episode share.
struct EpisodeHandle {
  EpisodeHandle(std::shared_ptr<Session> its_session, RecordPtr its_record)
      : session(std::move(its_session)), record(std::move(its_record)) {}
  ~EpisodeHandle();

  const std::shared_ptr<Session> session;
  const RecordPtr record;
};

}  // namespace bridge_client::detail
