// Local inference from tests/fixtures/policy_1. The Python test checks the actions.
#include <cmath>
#include <thread>

#include "check.hpp"

using namespace bridge_client;

namespace {

const Space vector_space = Space::box(-8, 8, {3}), choice = Space::discrete(4, 1);
const Space force = Space::box({-1, 300}, {1, 500}, {2});

Value vector_at(double t) { return {8 * std::sin(t), 8 * std::cos(2 * t), 8 * std::sin(3 * t)}; }

Client connect_locally(Options options) {
  options.inference_mode = InferenceMode::local;
  options.timeout_s = 60;
  return connect(options);
}

Options options_with(const Space& observation_space, const Space& action_space) {
  Options options;
  options.observation_space = observation_space;
  options.action_space = action_space;
  return options;
}

}  // namespace

// Its keys come in another order than the file's. One episode explores, and one has no mask.
CASE(play_image_dict) {
  const Space arm =
      Space::tuple({Space::multi_discrete({2, 3}), Space::box(-5, 5, {2}, DataType::int32)});
  const Space camera = Space::box(0, 255, {12, 6, 3}, DataType::uint8);
  Client client = connect_locally(options_with(
      Space::dict({{"gear", Space::discrete(3)}, {"camera", camera}, {"arm", arm}}),
      Space::dict({{"push", force}, {"gear", choice}, {"lamps", Space::multi_binary({2})}})));
  const std::vector episodes{client.start_episode(false), client.start_episode(true),
                             client.start_episode(false)};
  for (int t = 0; t < 8; ++t) {
    std::vector<Value> observations;
    for (int k = 0; k < 3; ++k) {
      std::vector<int> pixels(12 * 6 * 3), joints{t % 2, k}, place{t - 4, k};
      for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = i * (t + 7 * k) % 256;
      observations.push_back(Value::dict(
          {{"arm", Value::tuple({joints, place})}, {"camera", pixels}, {"gear", t % 3}}));
    }
    std::vector<bool> legal(4);
    legal[t % 4] = legal[(t + 1) % 4] = true;
    const Extras masked{Value::dict({{"gear", legal}}), ""};
    client.act(episodes, observations, {}, {masked, masked, Extras()});
  }
}

// With a deadline. The episodes overlap, and a logged step moves the state on too.
CASE(play_lstm) {
  Options options = options_with(vector_space, force);
  options.action_deadline_s = 60;
  Client client = connect_locally(options);
  Episode early = client.start_episode(false), late = client.start_episode(false);
  early.act(vector_at(1));
  early.log_action(vector_at(2), {0, 400});
  for (int t = 3; t < 9; ++t) client.act({late, early}, std::vector{vector_at(-t), vector_at(t)});
}

CASE(play_multi_agent) {
  Options options;
  options.roles = {{"hunter", {vector_space, choice}}, {"prey", {Space::discrete(5), force}}};
  Client client = connect_locally(options);
  Episode episode = client.start_episode(false);
  episode.join("hunter_0", "hunter");
  episode.join("hunter_1", "hunter");
  episode.join("prey", "prey");
  for (int t = 0; t < 8; ++t) {
    const ByAgent<Value> observations{
        {"hunter_0", vector_at(t)}, {"hunter_1", vector_at(-t)}, {"prey", t % 5}};
    episode.act(observations, {});
  }
}

CASE(a_pause_is_followed_by_the_newest_policy) {
  Client client = connect_locally(options_with(vector_space, choice));
  Episode episode = client.start_episode();
  hand_over("connected");
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));
  episode.act(vector_at(0));
}
