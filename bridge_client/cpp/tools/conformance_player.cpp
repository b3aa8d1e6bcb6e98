// The C++ client playing the simulator of docs/conformance.md.
#include <bridge_client/bridge_client.hpp>
#include <cmath>
#include <cstdio>
#include <cstdlib>

using namespace bridge_client;

namespace {

struct Counter {
  Counter(Episode its_episode, int number) : episode(std::move(its_episode)), k(number) {}

  Value observation() const {
    const double seed = episode.seed() ? static_cast<double>(*episode.seed()) : -1;
    return {double(k), double(t), double(action), seed, episode.option("level", 0)};
  }
  void apply(int chosen) {
    action = chosen;
    reward = t++ + chosen / 8.0;
  }
  bool is_over() const { return t == 2 + k % 3; }
  Terminated terminated() const { return Terminated(k % 2 == 0); }
  Stats stats() const { return {{"length", t}}; }
  void end(const Value& last) { episode.end(last, reward, terminated(), stats()); }

  Episode episode;
  int k, t = 0, action = 0;
  double reward = 0;
};

template <class Call>
auto again_if_refused(Call call) {
  try {
    return call();
  } catch (const InvalidData& refusal) {
    std::fprintf(stderr, "%s\n", refusal.what());
    return call();
  }
}

void play_alone(Counter& sim, const std::string& play) {
  while (!sim.is_over()) {
    Extras extras;
    if (play == "masks") {
      std::vector<bool> legal(3, true);
      legal[sim.t % 3] = false;
      extras = {legal, "{\"t\": " + std::to_string(sim.t) + "}"};
    }
    if (play == "logged" && sim.t % 2 == 1) {
      sim.episode.log_action(sim.observation(), 3, sim.reward);
      sim.apply(3);
    } else {
      const auto act = [&] { return sim.episode.act(sim.observation(), sim.reward, extras); };
      sim.apply(again_if_refused(act).as<int>());
    }
  }
  sim.end(sim.observation());
}

void play_spaces(Counter& sim) {
  const auto zeros = [](std::size_t count) { return Value(std::vector<int>(count)); };
  Value parts = Value::dict({{"half", zeros(2)},
                             {"wide", zeros(6)},
                             {"image", zeros(12)},
                             {"choices", zeros(2)},
                             {"bits", zeros(3)}});
  while (!sim.is_over()) {
    const Value action = sim.episode.act(Value::tuple({sim.observation(), parts}), sim.reward);
    sim.apply(action[0].as<int>());
    parts = action[1];
  }
  sim.end(Value::tuple({sim.observation(), parts}));
}

void play_agents(Counter& sim) {
  const Agent agents[] = {"ann", 7};
  sim.episode.join(agents[0], "first");
  sim.episode.join(agents[1], "second");
  const auto for_both = [&](auto value) {
    return ByAgent<decltype(value)>{{agents[0], value}, {agents[1], value}};
  };
  while (!sim.is_over()) {
    const Agent& mover = agents[sim.t % 2];
    AgentExtras extras;
    extras.state = std::array{sim.k, sim.t};
    const auto actions =
        sim.episode.act({{mover, sim.observation()}}, for_both(sim.reward), extras);
    sim.apply(actions.at(mover).as<int>());
  }
  sim.episode.end(for_both(sim.observation()), for_both(sim.reward), sim.terminated(), sim.stats());
}

[[noreturn]] void play_batch(Client& client) {
  std::vector<Counter> sims;
  int k = 0;
  while (k < 3) sims.emplace_back(client.start_episode(), k++);
  for (;;) {
    std::vector<Episode> episodes;
    std::vector<Value> observations;
    std::vector<double> rewards;
    for (const Counter& sim : sims) {
      episodes.push_back(sim.episode);
      observations.push_back(sim.observation());
      rewards.push_back(sim.reward);
    }
    const auto actions = client.act(episodes, observations, rewards);
    for (std::size_t i = 0; i < sims.size(); ++i) {
      sims[i].apply(actions[i].as<int>());
      if (!sims[i].is_over()) continue;
      sims[i].end(sims[i].observation());
      sims[i] = Counter(client.start_episode(), k++);
    }
  }
}

Options options_for(const std::string& play) {
  const Space counter = Space::box(-INFINITY, INFINITY, {5}), choice = Space::discrete(3, 1);
  Options options;
  if (play == "agents") {
    options.roles = {{"first", {counter, choice}}, {"second", {counter, Space::discrete(2, 4)}}};
    options.state_space = Space::box(-INFINITY, INFINITY, {2});
  } else if (play == "spaces") {
    const Space parts = Space::dict({{"half", Space::box(-1, 1, {2}, DataType::float16)},
                                     {"wide", Space::box(-1, 1, {2, 3}, DataType::float64)},
                                     {"image", Space::box(0, 255, {2, 2, 3}, DataType::uint8)},
                                     {"choices", Space::multi_discrete({2, 3}, {0, -1})},
                                     {"bits", Space::multi_binary({3})}});
    options.observation_space = Space::tuple({counter, parts});
    options.action_space = Space::tuple({choice, parts});
  } else if (play == "signals") {
    options.observation_space =
        counter.with_signals({"k", {"t", "steps"}, "action", "seed", "level"});
    options.action_space = choice.with_signals({"choice"});
    options.period_s = 0.25;
  } else {
    options.observation_space = counter;
    options.action_space = choice;
  }
  if (play == "local") options.inference_mode = InferenceMode::local;
  if (play == "deadline") {
    options.action_deadline_s = 0.05;
    options.fallback_action = 2;
  }
  return options;
}

}  // namespace

int main() try {
  const char* chosen = std::getenv("BRIDGE_PLAY");
  const std::string play = chosen ? chosen : "single";
  if (play == "local" && !has_local_inference()) return 77;
  Client client = connect(options_for(play));
  if (play == "batch") play_batch(client);
  for (int k = 0;; ++k) {
    Counter sim(client.start_episode(play != "evaluation" || k % 2 == 0), k);
    try {
      play == "agents"   ? play_agents(sim)
      : play == "spaces" ? play_spaces(sim)
                         : play_alone(sim, play);
    } catch (const EpisodeAborted&) {
    }
  }
} catch (const ServerStopped&) {
  return 0;
} catch (const BridgeError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
