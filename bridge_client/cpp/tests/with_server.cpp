// Cases for the server at BRIDGE_ADDRESS. The Python test checks what arrives there.
#include <atomic>
#include <cmath>
#include <future>
#include <thread>

#include "check.hpp"

using namespace bridge_client;

namespace {

const Terminated fell(true), timed_out(false);

Value filled(double number) { return {number, number, number, number}; }

const char* setting(const char* name) { return std::getenv(name) ? std::getenv(name) : ""; }

}  // namespace

CASE(one_step) {
  Options options = plain_options();
  options.tls_cert = setting("TLS_CERT");
  options.tls_key = setting("TLS_KEY");
  options.timeout_s = *setting("IMPATIENT") ? 0 : options.timeout_s;
  Client client = connect(options);
  Episode episode = client.start_episode();
  episode.act(filled(0));
  episode.end(filled(1), 1, fell);
}

// With a deadline, so that the server adds no mask of its own.
CASE(the_observations_mask_applies) {
  Options options;
  const Space flags = Space::tuple({Space::multi_binary({2}), Space::box(0, 9, {3})});
  options.observation_space =
      Space::dict({{"speed", Space::box(-1, 1, {1}).with_signals({{"wheel", "m/s"}})},
                   {"action_mask", Space::dict({{"gear", flags}})}});
  options.action_space =
      Space::dict({{"force", Space::box(-1, 1, {1})}, {"gear", Space::multi_discrete({2, 3})}});
  options.action_deadline_s = 60;
  Client client = connect(options);
  Episode episode = client.start_episode();
  const auto seen = [](Value second, double speed = 0) {
    const Value gear = Value::tuple({std::vector{0, 1}, second});
    return Value::dict({{"speed", speed}, {"action_mask", Value::dict({{"gear", gear}})}});
  };
  CHECK_THROWS(InvalidData, "[\"speed\"][0] (\"wheel\" in m/s): expected a finite number",
               episode.act(seen({1, 0, 1}, NAN)));
  episode.act(seen({1, 0, 1}));
  episode.act(seen({1, 0, 1}), 0, {Value::dict({{"gear", Value({1, 0, 0, 1, 0})}}), ""});
  episode.act(seen({0, 0, 0}));
  episode.act(seen({1, 2, 0}));
}

CASE(infinity_is_taken_where_it_is_a_bound) {
  Options options;
  options.observation_space = Space::box(0, INFINITY, {2});
  options.action_space = Space::box(0, INFINITY, {1});
  Client client = connect(options);
  Episode episode = client.start_episode();
  using Ranges = std::array<float, 2>;
  CHECK_THROWS(InvalidData, "got -inf", episode.act(Ranges{1, -INFINITY}));
  CHECK_THROWS(InvalidData, "got nan", episode.act(Ranges{INFINITY, NAN}));
  CHECK_THROWS(InvalidData, "got inf", episode.log_action(Ranges{1, 1}, INFINITY));
  episode.act(Ranges{1, INFINITY});
  episode.act(std::array<double, 2>{INFINITY, 2});
}

CASE(wrong_values_leave_the_episode_usable) {
  Options options;
  options.observation_space =
      Space::dict({{"speed", Space::box(-1, 1, {2})},
                   {"camera", Space::box(0, 255, {2, 2, 3}, DataType::uint8)}});
  options.action_space =
      Space::dict({{"gear", Space::multi_discrete({2, 3})}, {"force", Space::box(-1, 1, {1})}});
  Client client = connect(options);
  Episode episode = client.start_episode();
  const std::vector<std::uint8_t> pixels{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 255};
  const auto seen = [](Value speed, Value camera) {
    return Value::dict({{"camera", camera}, {"speed", speed}});
  };
  const Value good = seen({0.5, 2}, Value::array(pixels.data(), {2, 2, 3}));
  const auto mask = [](const char* key, Value flags) {
    return Extras{Value::dict({{key, flags}}), ""};
  };
#define REFUSED(text, ...) CHECK_THROWS(InvalidData, text, episode.__VA_ARGS__)
  REFUSED("observation[\"speed\"]: expected shape (2,), got (1,).", act(seen({1}, pixels)));
  REFUSED("observation[\"speed\"][1]: expected a finite number, got nan.",
          act(seen({0, NAN}, pixels)));
  REFUSED("got inf", act(seen(std::array<float, 2>{0, INFINITY}, pixels)));
  REFUSED("a number that fits float32, got 1e+39", act(seen({0, 1e39}, pixels)));
  REFUSED("Move the channels last.", act(seen({0, 0}, Value::array(pixels.data(), {3, 2, 2}))));
  REFUSED("[\"camera\"][0][0][0]: expected a whole number that fits uint8, got 256",
          act(seen({0, 0}, std::vector<int>(12, 256))));
  REFUSED("the key \"speed\" is missing", act(Value::dict({{"camera", pixels}})));
  REFUSED("Did you mean \"speed\"?", act(Value::dict({{"camera", pixels}, {"sped", 1}})));
  REFUSED("observation: expected a dict", act(pixels));
  REFUSED("reward: expected a finite number, got inf", act(good, INFINITY));
  REFUSED("mask[\"gear\"]: expected 5 flags", act(good, 0, mask("gear", {1, 1})));
  REFUSED("no action is legal", act(good, 0, mask("gear", {0, 0, 1, 1, 1})));
  REFUSED("or 0 (illegal), got 2", act(good, 0, mask("gear", {2, 0, 1, 1, 1})));
  REFUSED("only Discrete and MultiDiscrete", act(good, 0, mask("force", {1})));
  REFUSED("info: expected a JSON object", act(good, 0, {{}, "[1]"}));
  REFUSED("info: expected a JSON object", end(good, 0, fell, {}, {{}, "{\"a\": "}));
  REFUSED("stats[\"lap\"]: expected a finite number", end(good, 0, fell, {{"lap", NAN}}));
  REFUSED("join() is for several agents", join("ann"));
  const auto action = [](double force) {
    return Value::dict({{"gear", {1, 2}}, {"force", force}});
  };
  REFUSED("action[\"force\"][0]: expected a number from -1 to 1", log_action(good, action(2)));
  REFUSED("action[\"gear\"][1]: expected a choice that the mask allows",
          log_action(good, action(0), 0, mask("gear", {1, 1, 1, 1, 0})));
  CHECK_THROWS(InvalidData, "there twice", client.act({episode, episode}, {good, good}));
  CHECK_THROWS(InvalidData, "rewards: expected 1",
               client.act({episode}, std::vector{good}, {1, 2}));
  CHECK_THROWS(InvalidData, "episodes[0]: observation",
               client.act({episode}, std::vector{Value(1)}));

  Extras extras = mask("gear", {1, 0, 0, 1, 1});
  extras.info = "{\"driver\": \"Zo\xC3\xAB\"}";
  CHECK(episode.act(good, 0, extras)["gear"].size() == 2);
  episode.end(good, 1.5, timed_out, {{"lap", 3}});
  REFUSED("This episode has ended", act(good));
  const Summary summary = client.summary();
  CHECK(summary.episodes == 1 && summary.steps == 1 && summary.return_mean == 1.5);
  CHECK(summary.stats == Stats{{"lap", 3}});
}

CASE(agents_come_and_go) {
  Options options;
  options.roles["runner"] = {Space::discrete(10), Space::discrete(2)};
  options.roles["judge"] = {Space::discrete(10), Space::box(0, 1, {2})};
  options.state_space = Space::discrete(10);
  Client client = connect(options);
  Episode episode = client.start_episode();
  const auto by = [](ByAgent<Value> observations) { return observations; };
  REFUSED("Did you mean \"runner\"?", join("ann", "runer"));
  episode.join("ann", "runner");
  episode.join(7, "judge");
  REFUSED("has joined already", join(7, "judge"));
  REFUSED("agent \"7\" is not in this episode", act(by({{"7", 1}}), {}));
  REFUSED("agent 7: observation: expected a whole number from 0 to 9", act(by({{7, 10}}), {}));
  REFUSED("with several agents, expected a ByAgent", act(1));

  const auto actions = client.act({episode}, {by({{"ann", 1}, {7, 1}})}, {}, {{{}, {}, 5}});
  CHECK(actions.at(0).at("ann").size() == 1 && actions.at(0).at(7).size() == 2);
  episode.act(by({{"ann", 2}}), {{"ann", 1}, {7, 0.25}});
  episode.leave("ann", 3, 2, timed_out);
  episode.join("ann", "runner");
  episode.log_action(by({{"ann", 4}}), by({{"ann", 1}}), {{7, 0.25}}, {{}, {}, 6});
  episode.act(by({{"ann", 5}}), {{"ann", 3}}, {{}, {}, 7});
  REFUSED("agent 7 is missing", end(by({{"ann", 6}}), {}, timed_out));
  episode.end(by({{"ann", 6}}), {{7, 1}}, fell);
  CHECK(client.summary().return_mean == 7.5);
}

CASE(one_agent_sends_its_state) {
  Options options;
  options.observation_space = options.action_space = options.state_space = Space::discrete(10);
  Client client = connect(options);
  Episode episode = client.start_episode();
  episode.act(1, 0, {{}, "", 5});
  client.act({episode}, {2}, {}, {Extras{{}, "", 6}});
  REFUSED("cut short needs its last state", end(3, 0, timed_out));
  episode.end(3, 0, timed_out, {}, {{}, "", 7});
}

// The server takes messages of 2,000 bytes, and 40 open episodes.
CASE(limits_are_kept) {
  Client client = connect(plain_options());
  std::vector<Episode> episodes;
  while (episodes.size() < 40) episodes.push_back(client.start_episode());
  CHECK_THROWS(InvalidData, "open episode 41, and the limit is 40", client.start_episode());
  const auto note = [](std::size_t length) {
    return Extras{{}, "{\"note\": \"" + std::string(length, 'x') + "\"}"};
  };
  CHECK_THROWS(InvalidData, "for one message is 2,000", episodes[0].act(filled(0), 0, note(2000)));
  CHECK_THROWS(InvalidData, "is 2,000", episodes[0].end(filled(0), 0, fell, {}, note(2000)));
  client.act(episodes, std::vector(40, filled(0)));
  for (Episode& episode : episodes) episode.end(filled(1), 1, fell, {}, note(500));
}

CASE(an_end_goes_alone_and_a_dropped_episode_is_abandoned) {
  Client client = connect(plain_options());
  client.start_episode().act(filled(0));
  Episode episode = client.start_episode();
  episode.act(filled(1));
  episode.end(filled(2), 1, fell);
  hand_over("ended");
}

CASE(an_episode_may_outlive_its_client) {
  Episode episode = connect(plain_options()).start_episode();
  REFUSED("is for several agents", leave(1, 0, 0, fell));
  CHECK_THROWS(BridgeError, "The client is closed.", episode.act(filled(0)));
}

// The server answers nobody.
CASE(close_ends_a_wait_on_another_thread) {
  Client client = connect(plain_options());
  auto waiting = std::async(std::launch::async, [&] { client.start_episode().act(filled(0)); });
  hand_over("waiting");
  client.close();
  CHECK_THROWS(BridgeError, "The client is closed.", waiting.get());
}

CASE(threads_share_a_client) {
  Client client = connect(plain_options());
  std::vector<std::future<void>> threads;
  for (double thread = 0; thread < 4; ++thread) {
    threads.push_back(std::async(std::launch::async, [&client, thread] {
      Episode episode = client.start_episode();
      double action = 0;
      for (double t = 0; t < 10; ++t) action = episode.act({thread, t, action, 0}).as<double>();
      episode.end({thread, 10, action, 0}, 0, fell);
    }));
  }
  for (auto& thread : threads) thread.get();
}

CASE(a_call_may_be_repeated_when_the_server_is_back) {
  Options options = plain_options();
  options.timeout_s = 1;
  const auto patiently = [](auto call) {  // A busy machine may need longer than that.
    for (;;) {
      try {
        return call();
      } catch (const ServerUnavailable&) {
      }
    }
  };
  Client client = patiently([&] { return connect(options); });
  Episode episode = client.start_episode();
  episode.act(filled(0));
  hand_over("acted");
  CHECK_THROWS(ServerUnavailable, "within 1 s", episode.act(filled(1), 1));
  hand_over("gave up");
  patiently([&] { return episode.act(filled(1), 1); });
  episode.end(filled(2), 1, fell);
}

// The server stops answering, and then goes on.
CASE(a_fallback_is_the_last_action_or_a_legal_one) {
  Options options = plain_options();
  options.action_deadline_s = 0.02;
  Client client = connect(options);
  Episode episode = client.start_episode();
  hand_over("connected");
  CHECK(episode.act(filled(0)).as<int>() == 0);
  CHECK(episode.act(filled(1), 1, {{0, 0, 1}, ""}).as<int>() == 2);
  CHECK(episode.act(filled(2), 1).as<int>() == 2);
  episode.end(filled(3), 1, fell);
  CHECK(client.summary().deadline_misses == 3);
  hand_over("ended");
}

// The server stops answering, and goes on after the client has given up.
CASE(the_last_action_is_repeated_for_a_second_at_most) {
  Options options = plain_options();
  options.action_deadline_s = 0.2;
  Client client = connect(options);
  Episode episode = client.start_episode();
  hand_over("connected");
  episode.act(filled(0));
  std::this_thread::sleep_for(std::chrono::seconds(1));
  CHECK_THROWS(ServerUnavailable, "in time for 1 s", episode.act(filled(1), 1));
  CHECK_THROWS(ServerUnavailable, "fallback_action", episode.act(filled(2), 1));
  hand_over("gave up");
  for (bool answered = false; !answered;) {
    try {
      episode.act(filled(8), 1);
      answered = true;
    } catch (const ServerUnavailable&) {
    }
  }
  episode.end(filled(9), 1, fell);
}

// The server stops answering, while each step takes a megabyte.
CASE(a_backlog_that_grows_too_large_is_dropped) {
  std::atomic<int> drops = 0;
  Options options = plain_options();
  options.observation_space = Space::box(0, 255, {1 << 20}, DataType::uint8);
  options.action_deadline_s = 0.001;
  options.fallback_action = 0;
  options.on_warning = [&](const std::string& text) {
    drops += text.find("is not keeping up") != std::string::npos;
  };
  Client client = connect(options);
  Episode episode = client.start_episode();
  hand_over("connected");
  for (int t = 0; t < 40; ++t) episode.act(std::vector<std::uint8_t>(1 << 20, t));
  CHECK(drops == 1);
  hand_over("dropped");
}
