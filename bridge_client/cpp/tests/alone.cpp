// Cases that need no server.
#include <cmath>

#include "check.hpp"

using namespace bridge_client;

CASE(values_convert_or_say_why_not) {
  CHECK(Value(2.0).as<int>() == 2);
  CHECK(Value(UINT64_MAX).as<std::uint64_t>() == UINT64_MAX);
  CHECK(Value({1, 0}).to_vector<bool>() == std::vector<bool>{true, false});
  CHECK(Value::dict({{"arm", Value::tuple({1, 2})}})["arm"][1].as<int>() == 2);
  CHECK_THROWS(InvalidData, "0.5 does not fit int32", Value(0.5).as<int>());
  CHECK_THROWS(InvalidData, "-1 does not fit uint8", Value(-1).as<std::uint8_t>());
  CHECK_THROWS(InvalidData, "Use to_vector()", Value({1, 2}).as<int>());
  CHECK_THROWS(InvalidData, "got nothing", Value().as<int>());
  CHECK_THROWS(InvalidData, "Did you mean \"arm\"?", Value::dict({{"arm", 1}})["ARM"]);
  CHECK_THROWS(InvalidData, "got a tuple of 1", Value::tuple({1})[1]);
  CHECK_THROWS(InvalidData, "twice", Value::dict({{"a", 1}, {"a", 2}}));
  CHECK_THROWS(InvalidData, "got null", Value::array<float>(nullptr, {3}));
}

CASE(every_float16_survives_a_round_trip) {
  std::vector<std::uint16_t> bits;
  for (std::uint16_t positive = 1; positive < 0x7C00; ++positive) {
    bits.insert(bits.end(), {positive, std::uint16_t(positive | 0x8000)});
  }
  const auto wide = Value::array(DataType::float16, bits.data(), {bits.size()}).to_vector<double>();
  CHECK(wide.front() == std::ldexp(1, -24) && wide.back() == -65504);
  const Space space = Space::box(wide, INFINITY, {wide.size()}, DataType::float16);
  CHECK(
      std::equal(bits.begin(), bits.end(), static_cast<const std::uint16_t*>(space.low().data())));
  CHECK(Space::box(0, 2047.9, {}, DataType::float16).high().as<int>() == 2048);
}

CASE(wrong_spaces_are_refused) {
  CHECK(Space::box(-INFINITY, INFINITY, {1}, DataType::int64).low().as<std::int64_t>() ==
        INT64_MIN);
  CHECK_THROWS(InvalidData, "low <= high, got 1 and 0", Space::box(1, 0, {2}));
  CHECK_THROWS(InvalidData, "low <= high, got nan", Space::box(NAN, 0, {2}));
  CHECK_THROWS(InvalidData, "low: expected 1 or 3 numbers", Space::box({0, 0}, 1, {3}));
  CHECK_THROWS(InvalidData, "256 does not fit uint8", Space::box(0, 256, {1}, DataType::uint8));
  CHECK_THROWS(InvalidData, "sizes above 0, got the shape (2, 0)", Space::box(0, 1, {2, 0}));
  CHECK_THROWS(InvalidData, "more elements", Space::box(0, 1, {1u << 31, 1u << 31, 4}));
  CHECK_THROWS(InvalidData, "at least 1 choice", Space::discrete(0));
  CHECK_THROWS(InvalidData, "within int64", Space::discrete(2, INT64_MAX));
  CHECK_THROWS(InvalidData, "got 2 and 1", Space::multi_discrete({2, 3}, {0}));
  CHECK_THROWS(InvalidData, "needs a shape", Space::multi_binary({}));
  CHECK_THROWS(InvalidData, "holds nothing", Space::dict({}));
  CHECK_THROWS(InvalidData, "unset", Space::tuple({Space()}));
  CHECK_THROWS(InvalidData, "UTF-8", Space::dict({{"caf\xE9", Space::discrete(2)}}));
  const Space pair = Space::box(0, 1, {2});
  CHECK(pair.with_signals({"x", "y"}).signals()[1].name == "y");
  CHECK_THROWS(InvalidData, "expected 2, a signal for each", pair.with_signals({{"x", "m"}}));
  CHECK_THROWS(InvalidData, "a name is empty", pair.with_signals({"x", ""}));
  CHECK_THROWS(InvalidData, "only a leaf", Space::tuple({pair}).with_signals({"x", "y"}));
}

CASE(wrong_options_are_refused) {
  const auto with = [](const std::function<void(Options&)>& change) {
    Options options = plain_options();
    options.timeout_s = 0;
    change(options);
    connect(options);
  };
#define REFUSED(text, ...) CHECK_THROWS(InvalidData, text, with([](Options& o) { __VA_ARGS__; }))
  REFUSED("needs observation_space and action_space", o.action_space = {});
  REFUSED("not both", o.roles["a"] = {o.observation_space, o.action_space});
  REFUSED("address: expected HOST:PORT", o.address = "localhost");
  REFUSED("address: expected HOST:PORT", o.address = "127.0.0.1:65536");
  REFUSED("timeout_s: expected seconds from 0, got nan", o.timeout_s = NAN);
  REFUSED("action_deadline_s: expected seconds above 0", o.action_deadline_s = 0);
  REFUSED("period_s: expected seconds above 0, got -1", o.period_s = -1);
  REFUSED("it needs action_deadline_s", o.fallback_action = 1);
  REFUSED("fallback_action: expected a whole number from 0 to 2, got 3", o.action_deadline_s = 1;
          o.fallback_action = 3);
  REFUSED("token: expected one line", o.token = "one\ntwo");
  REFUSED("give both or neither", o.tls_key = "key.pem");
  REFUSED("tls_ca: cannot read absent.pem", o.tls_ca = "absent.pem");
  REFUSED("tls_ca: cannot read .", o.tls_ca = ".");
#undef REFUSED
}

CASE(an_absent_server_is_named) {
  Options options = plain_options();
  options.timeout_s = 0;
  CHECK_THROWS(ServerUnavailable, std::getenv("BRIDGE_ADDRESS"), connect(options));
  options.timeout_s = INFINITY;
  bool warned = false;
  options.on_warning = [&](const std::string& text) { warned = text.find("Waiting for") == 0; };
  options.interrupted = [&] { return warned; };
  CHECK_THROWS(BridgeError, "interrupted", connect(options));
}
