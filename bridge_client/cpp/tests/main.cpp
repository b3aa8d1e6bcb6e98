#include <cstdio>

#include "check.hpp"

std::map<std::string, Case>& cases() {
  static std::map<std::string, Case> all;
  return all;
}

void hand_over(const char* message) {
  std::puts(message);
  for (int letter = 0; letter != '\n' && letter != EOF;) letter = std::getchar();
}

bridge_client::Options plain_options() {
  bridge_client::Options options;
  options.observation_space = bridge_client::Space::box(-10, 10, {4});
  options.action_space = bridge_client::Space::discrete(3);
  options.timeout_s = 60;
  return options;
}

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc != 2 || !cases().count(argv[1])) throw std::logic_error("usage: client-tests CASE");
  cases().at(argv[1])();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
