// What a client has told the server, and what it has yet to tell it.
//
// Calls put parcels into the outbox. One Step at a time takes them from there, and is in flight
// until its Reply lands. Whoever holds the mutex moves that on: a call that waits, or else the
// housekeeper. session.cpp has the calls, and flights.cpp the Steps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "connection.hpp"
#include "local_policy.hpp"
#include "tally.hpp"

namespace bridge_client::detail {

// Callers hold `mutex`, except for `close`.
class Session {
 public:
  // Returns once the server has welcomed the client.
  explicit Session(Options options);

  // Begins an episode. Under a driven server it waits for the grant.
  RecordPtr open(bool train);
  void join(const RecordPtr& record, const std::optional<Agent>& agent, std::uint32_t role);
  // Fills in the actions of the parcel's rows, except for episodes that get aborted.
  void ask(const ParcelPtr& parcel);
  void log(const ParcelPtr& parcel);
  // Closes the parcel's lanes and episode. The news travels with the next Step.
  void tell(const ParcelPtr& parcel);
  void close() noexcept;

  const Declaration declaration;
  std::mutex mutex;
  Tally tally;

 private:
  void check_usable();
  void measure(const ParcelPtr& parcel) const;
  void ask_server(const ParcelPtr& parcel);
  void fall_back(const ParcelPtr& parcel);
  void give(const ParcelPtr& parcel);
  void take_note(const Parcel& parcel);
  void close_record(RecordPtr record, bool aborted = false);
  // Moves things on until `done`. Returns false if `until` comes first.
  bool wait(Time until, const std::function<bool()>& done);
  void say_goodbye();
  void keep_house();

  void post(const ParcelPtr& parcel);
  void unpost(const Parcel& parcel);
  bool is_full() const;
  void bound_outbox();
  bool is_in_flight(const ParcelPtr& parcel) const;
  void withdraw(const ParcelPtr& parcel);
  void pump(Time until);
  bool is_due() const;
  void launch();
  void land(Reply reply);
  void land_refusal(const std::string& refusal);
  void land_parcel(const ParcelPtr& parcel, Reply& reply);
  void start_over();
  void forget();

  const Options options_;
  Connection connection_;
  std::optional<LocalPolicy> policy_;

  std::map<std::uint64_t, RecordPtr> records_;
  std::set<std::uint32_t> free_seats_;
  std::uint64_t episodes_ = 0, lanes_ = 0;
  std::string episode_options_;
  bool evaluate_ = false;

  std::deque<ParcelPtr> outbox_;
  std::size_t outbox_rows_ = 0, outbox_bytes_ = 0, upload_rows_ = 256;
  Time outbox_since_, pumped_at_, landed_at_;
  std::vector<ParcelPtr> applied_;
  std::optional<Step> flight_;
  // What the call that is under way waits for.
  ParcelPtr asking_;
  RecordPtr offering_;
  // An empty Step is due, whose Reply says that the server can act.
  bool cold_ = false;
  bool leaving_ = false, left_ = false;

  // The end of the run stays; another error is thrown once, by the next call.
  std::exception_ptr stopped_, housekeepers_error_;
  std::atomic<bool> closed_{false};
  std::mutex closing_, resting_;
  std::condition_variable wake_housekeeper_;
  std::thread housekeeper_;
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
