#include "transport/connection.hpp"

#include <cctype>
#include <random>
#include <thread>

#include "bridge_client/errors.hpp"
#include "text.hpp"

namespace bridge_client::detail {
namespace {

constexpr double retry_s = 0.1, quiet_wait_s = 1, reminder_s = 30, slow_reply_s = 60;
// However short the timeout, a server that takes the call gets this long to answer the hello.
constexpr double greeting_s = 2;
constexpr int most_redirects = 8;

std::string random_id() {
  std::random_device random;
  std::string id;
  while (id.size() < 32) id += "0123456789abcdef"[random() % 16];
  return id;
}

bool mentions(std::string text, std::initializer_list<const char*> phrases) {
  for (char& letter : text) letter = std::tolower(static_cast<unsigned char>(letter));
  return std::any_of(phrases.begin(), phrases.end(),
                     [&](const char* phrase) { return text.find(phrase) != std::string::npos; });
}

std::string version(std::uint32_t major_version, std::uint32_t minor_version) {
  return std::to_string(major_version) + "." + std::to_string(minor_version);
}

}  // namespace

Connection::Connection(const Declaration& declaration, const Options& options)
    : declaration_(declaration),
      options_(options),
      endpoint_(Endpoint::resolve(options)),
      client_id_(random_id()) {}

void Connection::dial() {
  if (std::exchange(dialing_, true)) return;
  stream_.reset();
  dialing_since_ = Clock::now();
  greet_at_ = in_seconds(pause_s_);
  remind_at_ = in_seconds(quiet_wait_s);
}

std::string Connection::encode(const Step& step) const {
  return encode_step(declaration_, step, sequence_ + 1);
}

void Connection::send(std::string message) {
  ++sequence_;
  unanswered_ = std::move(message);
  remind_at_ = in_seconds(slow_reply_s);
  stream_->send(unanswered_);
}

void Connection::disown() {
  stream_.reset();
  unanswered_.clear();
  dialing_ = false;
  client_id_ = random_id();
}

void Connection::dial_afresh() {
  const bool was_dialing = dialing_;
  disown();
  dialing_ = was_dialing;
  dial();
}

Connection::Event Connection::poll(Time until) {
  if (!stream_) {
    if (!dialing_) return Event::nothing;
    std::this_thread::sleep_until(std::min(until, greet_at_));
    if (Clock::now() < greet_at_) return Event::nothing;
    redirects_ = 0;
    greet(endpoint_);
  }
  const Heard heard = stream_->poll(dialing_ ? std::min(until, greeted_by_) : until);
  const auto refusal = [&] {
    return "The server at " + dialled_.address() + " refused this client: " + heard.text;
  };
  switch (heard.kind) {
    case Heard::finished:
      throw ServerStopped("The server at " + address() + " has finished its run.");
    case Heard::unsuited: throw InvalidData(refusal());
    case Heard::denied: throw BridgeError(refusal());
    case Heard::broken:
      dialing_ ? dial_failed(heard.text) : link_failed(heard.text);
      return Event::nothing;
    case Heard::nothing:
      if (dialing_ && Clock::now() >= greeted_by_) dial_failed("no answer");
      if (!dialing_ && !unanswered_.empty() && Clock::now() >= remind_at_) {
        remind_at_ = never;
        options_.on_warning("Still waiting for the server at " + address() + " ...");
      }
      return Event::nothing;
    case Heard::message: break;
  }
  if (dialing_) return take_welcome(heard.text);
  reply_ = decode_reply(declaration_, heard.text);
  if (unanswered_.empty() || reply_.sequence != sequence_) {
    throw BridgeError("The server broke the protocol: its Reply " + grouped(reply_.sequence) +
                      " answers no Step.");
  }
  unanswered_.clear();
  pause_s_ = 0;
  return Event::replied;
}

void Connection::greet(const Endpoint& endpoint) {
  dialled_ = endpoint;
  stream_ = std::make_unique<Stream>(endpoint, "/rllib_bridge.v1.Bridge/Connect");
  stream_->send(encode_hello(declaration_, options_, client_id_));
  const double left_s = options_.timeout_s - seconds_since(dialing_since_);
  greeted_by_ = in_seconds(std::clamp(left_s, greeting_s, reminder_s));
}

Connection::Event Connection::take_welcome(const std::string& bytes) {
  Welcome welcome = decode_welcome(bytes);
  check_version(welcome);
  if (!welcome.redirect.empty()) {
    if (++redirects_ > most_redirects) {
      dial_failed("its redirects go round in a circle");
    } else {
      greet(dialled_.redirected(welcome.redirect));
    }
    return Event::nothing;
  }
  dialing_ = false;
  welcome_ = std::move(welcome);
  if (!welcome_.resumed) {
    unanswered_.clear();
    return Event::new_server;
  }
  remind_at_ = in_seconds(slow_reply_s);
  if (!unanswered_.empty()) stream_->send(unanswered_);
  return Event::resumed;
}

void Connection::check_version(const Welcome& welcome) const {
  if (welcome.major_version == protocol_major && welcome.minor_version >= oldest_minor) return;
  throw InvalidData("The server at " + address() + " speaks protocol " +
                    version(welcome.major_version, welcome.minor_version) + ", and this client " +
                    version(protocol_major, protocol_minor) +
                    ". Install the same release on both sides.");
}

void Connection::link_failed(const std::string& details) {
  if (!leaving_) options_.on_warning("Lost the server at " + address() + " (" + details + ").");
  dial();
  // Otherwise a Step that itself breaks the link would be sent in a tight loop.
  pause_s_ = std::min(2 * pause_s_ + retry_s, quiet_wait_s);
}

void Connection::dial_failed(const std::string& details) {
  stream_.reset();
  std::string reason = explain(details);
  if (redirects_) reason += " (it redirects to " + dialled_.address() + ")";
  if (leaving_ || seconds_since(dialing_since_) >= options_.timeout_s) {
    throw ServerUnavailable("No server answered at " + address() + " within " +
                            show(options_.timeout_s) + " s" + reason +
                            ". Start bridge-server, or check the address.");
  }
  if (Clock::now() >= remind_at_) {
    options_.on_warning("Waiting for a server at " + address() + reason + " ...");
    remind_at_ = in_seconds(reminder_s);
  }
  greet_at_ = in_seconds(retry_s);
}

// Says why a dial failed, unless the port is just closed. Throws if waiting cannot help.
std::string Connection::explain(const std::string& details) const {
  if (mentions(details, {"refused"})) return "";
  // gRPC tells a bad certificate from an absent server only in words.
  if (mentions(details,
               {"certificate_verify_failed", "not in peer certificate", "hostname verification"})) {
    throw BridgeError("The certificate of the server at " + dialled_.address() +
                      " is not trusted. tls_ca must vouch for it, and it must name that host. (" +
                      details + ")");
  }
  if (!mentions(details, {"closed", "reset", "handshake", "broken pipe"}))
    return " (" + details + ")";
  return " (" + details +
         (endpoint_.has_tls() ? "; tls_ca may not vouch for the server, or it may have no TLS, or "
                                "want a client certificate)"
                              : "; a server with TLS needs tls_ca)");
}

}  // namespace bridge_client::detail
