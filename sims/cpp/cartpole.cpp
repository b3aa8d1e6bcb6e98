// Gymnasium's CartPole-v1 in C++, played by any number of clients. See --help.
#include <bridge_client/bridge_client.hpp>
#include <cmath>
#include <cstdio>
#include <future>
#include <random>

namespace bridge = bridge_client;

namespace {

constexpr char usage[] = R"(usage: cartpole [flags]
  --address HOST:PORT    default: BRIDGE_ADDRESS, then 127.0.0.1:9900
  --clients N            each with a thread and a connection of its own
  --num-envs N           cart-poles of each client, in one message
  --inference-mode remote|local
  --episodes N           for each client; by default it plays until the run is over
  --seed N  --no-train
)";

class CartPole {
 public:
  static constexpr double track = 2.4, tilt = 12 * M_PI / 180;

  static bridge::Space observation_space() {
    return bridge::Space::box({-2 * track, -INFINITY, -2 * tilt, -INFINITY},
                              {2 * track, INFINITY, 2 * tilt, INFINITY}, {4});
  }

  explicit CartPole(std::uint64_t seed) {
    std::mt19937_64 random(seed);
    std::uniform_real_distribution<double> near_zero(-0.05, 0.05);
    for (double* number : {&position_, &speed_, &angle_, &spin_}) *number = near_zero(random);
  }

  void step(bool push_right) {
    constexpr double gravity = 9.8, mass = 1.1, pole_mass = 0.1, half_length = 0.5, dt = 0.02;
    constexpr double lever = pole_mass * half_length / mass;
    const double sin = std::sin(angle_), cos = std::cos(angle_);
    const double drive = (push_right ? 10 : -10) / mass + lever * spin_ * spin_ * sin;
    const double turn = (gravity * sin - cos * drive) / (4 * half_length / 3 - lever * cos * cos);
    position_ += dt * speed_;
    speed_ += dt * (drive - lever * turn * cos);
    angle_ += dt * spin_;
    spin_ += dt * turn;
    ++steps_;
  }

  std::array<float, 4> observation() const {
    return {float(position_), float(speed_), float(angle_), float(spin_)};
  }
  double reward() const { return steps_ > 0; }
  bool fell() const { return std::fabs(position_) > track || std::fabs(angle_) > tilt; }
  bool is_over() const { return fell() || steps_ == 500; }

 private:
  double position_, speed_, angle_, spin_;
  int steps_ = 0;
};

struct Flags {
  bridge::Options options;
  std::uint64_t clients = 1, num_envs = 1, episodes = UINT64_MAX;
  bool train = true;
};

std::uint64_t whole_number(const std::string& flag, const std::string& word, std::uint64_t least) {
  const bool digits = !word.empty() && word.find_first_not_of("0123456789") == std::string::npos;
  if (digits && word.size() <= 18 && std::stoull(word) >= least) return std::stoull(word);
  throw std::invalid_argument(flag + ": expected a whole number from " + std::to_string(least) +
                              ", got \"" + word + "\".");
}

Flags parse(const std::vector<std::string>& words) {
  Flags flags;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string flag = *word;
    const auto value = [&] {
      if (++word == words.end()) throw std::invalid_argument(flag + " needs a value.");
      return *word;
    };
    if (flag == "--address") {
      flags.options.address = value();
    } else if (flag == "--clients") {
      flags.clients = whole_number(flag, value(), 1);
    } else if (flag == "--num-envs") {
      flags.num_envs = whole_number(flag, value(), 1);
    } else if (flag == "--episodes") {
      flags.episodes = whole_number(flag, value(), 1);
    } else if (flag == "--seed") {
      flags.options.seed = whole_number(flag, value(), 0);
    } else if (flag == "--no-train") {
      flags.train = false;
    } else if (flag != "--inference-mode") {
      throw std::invalid_argument("Unknown flag " + flag + ".");
    } else if (const std::string mode = value(); mode == "local") {
      flags.options.inference_mode = bridge::InferenceMode::local;
    } else if (mode != "remote") {
      throw std::invalid_argument(flag + ": expected remote or local, got \"" + mode + "\".");
    }
  }
  return flags;
}

// Plays until `to_start` episodes have been started and all are over.
void play(bridge::Client& client, const Flags& flags, std::uint64_t& to_start) {
  std::mt19937_64 unseeded(std::random_device{}());
  std::vector<bridge::Episode> episodes;
  std::vector<CartPole> poles;
  while (to_start || !episodes.empty()) {
    for (; to_start && episodes.size() < flags.num_envs; --to_start) {
      episodes.push_back(client.start_episode(flags.train));
      poles.emplace_back(episodes.back().seed().value_or(unseeded()));
    }
    std::vector<bridge::Value> observations;
    std::vector<double> rewards;
    for (const CartPole& pole : poles) {
      observations.push_back(pole.observation());
      rewards.push_back(pole.reward());
    }
    const auto actions = client.act(episodes, observations, rewards);
    for (std::size_t i = poles.size(); i-- > 0;) {
      CartPole& pole = poles[i];
      pole.step(actions[i].as<bool>());
      if (!pole.is_over()) continue;
      episodes[i].end(pole.observation(), pole.reward(), bridge::Terminated(pole.fell()));
      episodes.erase(episodes.begin() + i);
      poles.erase(poles.begin() + i);
    }
  }
}

bridge::Summary run_client(Flags flags, std::uint64_t index) {
  flags.options.observation_space = CartPole::observation_space();
  flags.options.action_space = bridge::Space::discrete(2);
  if (flags.options.seed) *flags.options.seed += index << 32;  // No two clients share a seed.
  std::optional<bridge::Client> client;
  try {
    client = bridge::connect(flags.options);
    for (std::uint64_t to_start = flags.episodes; to_start;) {
      try {
        play(*client, flags, to_start);
      } catch (const bridge::EpisodeAborted&) {
        // An env adapter's reset() came mid-episode.
      }
    }
  } catch (const bridge::ServerStopped&) {
  }
  return client ? client->summary() : bridge::Summary();
}

void print(const std::vector<bridge::Summary>& summaries) {
  unsigned long long episodes = 0, steps = 0;
  double returns = 0, steps_per_s = 0;
  for (const bridge::Summary& summary : summaries) {
    episodes += summary.episodes;
    steps += summary.steps;
    returns += summary.return_mean.value_or(0) * summary.episodes;
    steps_per_s += summary.steps_per_s;
  }
  std::printf("{\"episodes\": %llu, \"steps\": %llu, \"return_mean\": %s, \"steps_per_s\": %.1f}\n",
              episodes, steps, episodes ? std::to_string(returns / episodes).c_str() : "null",
              steps_per_s);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && (words[0] == "-h" || words[0] == "--help")) return std::printf(usage) < 0;
  try {
    const Flags flags = parse(words);
    std::vector<std::future<bridge::Summary>> clients;
    for (std::uint64_t i = 0; i < flags.clients; ++i) {
      clients.push_back(std::async(std::launch::async, [&flags, i] {
        try {
          return run_client(flags, i);
        } catch (const bridge::BridgeError& error) {
          // At once, since the other clients may play on for hours.
          std::fprintf(stderr, "cartpole: %s\n", error.what());
          std::_Exit(1);
        }
      }));
    }
    std::vector<bridge::Summary> summaries;
    for (auto& client : clients) summaries.push_back(client.get());
    print(summaries);
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "cartpole: %s\n%s", error.what(), usage);
    return 2;
  }
}
