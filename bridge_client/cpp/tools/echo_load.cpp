// Loads a gRPC echo server through the client's own transport: the ceiling for benchmarks.
//
//   echo-load --method /package.Service/Method [--address HOST:PORT] [--streams 64] [--bytes 64]
//             [--seconds 5]
#include <bridge_client/bridge_client.hpp>
#include <cstdio>
#include <future>

#include "transport/stream.hpp"

using namespace bridge_client::detail;

namespace {

void round_trip(Stream& stream, const std::string& message) {
  stream.send(message);
  const Heard heard = stream.poll(in_seconds(60));
  if (heard.kind != Heard::message) throw std::runtime_error("No echo came. " + heard.text);
}

}  // namespace

int main(int argc, char** argv) try {
  std::map<std::string, std::string> flags{{"--address", ""},
                                           {"--method", ""},
                                           {"--streams", "64"},
                                           {"--bytes", "64"},
                                           {"--seconds", "5"}};
  for (int i = 1; i < argc; i += 2) {
    if (!flags.count(argv[i]) || i + 1 == argc) {
      throw std::invalid_argument(std::string("Unknown flag, or no value: ") + argv[i]);
    }
    flags[argv[i]] = argv[i + 1];
  }
  if (flags["--method"].empty()) throw std::invalid_argument("--method is missing.");
  bridge_client::Options options;
  options.address = flags["--address"];
  const std::string message(std::stoul(flags["--bytes"]), 'x');

  std::vector<std::unique_ptr<Stream>> streams(std::stoul(flags["--streams"]));
  for (auto& stream : streams) {
    stream = std::make_unique<Stream>(Endpoint::resolve(options), flags["--method"]);
    round_trip(*stream, message);  // Connecting is not timed.
  }
  const Time start = Clock::now(), end = in_seconds(std::stod(flags["--seconds"]));
  std::vector<std::future<long>> counts;
  for (auto& stream : streams) {
    counts.push_back(std::async(std::launch::async, [&, own = stream.get()] {
      long count = 0;
      do {
        round_trip(*own, message);
        ++count;
      } while (Clock::now() < end);
      return count;
    }));
  }
  long total = 0;
  for (auto& count : counts) total += count.get();
  std::printf("{\"messages\": %ld, \"messages_per_s\": %.1f}\n", total,
              total / seconds_since(start));
} catch (const std::exception& error) {
  std::fprintf(stderr, "echo-load: %s\n", error.what());
  return 1;
}
