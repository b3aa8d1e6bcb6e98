// One client's link to the server: a Step goes out, its Reply comes back, a cut link heals.
#pragma once

#include "transport/stream.hpp"
#include "wire/messages.hpp"

namespace bridge_client::detail {

// It makes progress only within `poll`, and never blocks beyond it. So a client with a deadline
// can go on acting while it redials.
class Connection {
 public:
  enum class Event {
    nothing,
    resumed,     // The link is up again, and the server remembers.
    new_server,  // The link is up, to a server that knows nothing of this client. No Reply is due.
    replied,
  };

  Connection(const Declaration& declaration, const Options& options);

  const Welcome& welcome() const { return welcome_; }
  std::string address() const { return endpoint_.address(); }
  bool is_up() const { return stream_ && !dialing_; }

  // Starts to dial, unless it is doing so.
  void dial();
  std::string encode(const Step& step) const;
  // Takes what `encode` just gave, while the link is up. However often it goes out, it counts once.
  void send(std::string message);
  Event poll(Time until);
  Reply take_reply() { return std::move(reply_); }

  // Gives up what the server holds, when we cannot know which Steps it has applied.
  void disown();
  // The same, and dials. A wait for an absent server keeps its timeout.
  void dial_afresh();
  // From now on, a dial that fails is not repeated.
  void prepare_to_leave() { leaving_ = true; }

 private:
  void greet(const Endpoint& endpoint);
  Event take_welcome(const std::string& bytes);
  void check_version(const Welcome& welcome) const;
  void link_failed(const std::string& details);
  void dial_failed(const std::string& details);
  std::string explain(const std::string& details) const;

  const Declaration& declaration_;
  const Options& options_;
  const Endpoint endpoint_;
  std::string client_id_;
  std::unique_ptr<Stream> stream_;
  Welcome welcome_;
  Reply reply_;
  std::uint64_t sequence_ = 0;
  std::string unanswered_;
  double pause_s_ = 0;
  bool dialing_ = false, leaving_ = false;
  int redirects_ = 0;
  Endpoint dialled_;
  Time dialing_since_, greet_at_, greeted_by_, remind_at_;
};

}  // namespace bridge_client::detail
