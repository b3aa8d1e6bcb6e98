// Named cases, which tests/cpp runs one by one beside the server that each needs.
#pragma once

#include <bridge_client/bridge_client.hpp>

using Case = void (*)();

std::map<std::string, Case>& cases();

#define CASE(name)                                                           \
  static void name();                                                        \
  static const bool name##_is_listed = cases().emplace(#name, &name).second; \
  static void name()

#define WHERE (__FILE__ ":" + std::to_string(__LINE__) + ": ")

#define CHECK(...) ((__VA_ARGS__) ? void() : throw std::logic_error(WHERE + #__VA_ARGS__))

// The statement must throw this error, and its message must hold this text.
#define CHECK_THROWS(Error, text, ...) check_throws<Error>(WHERE, text, [&] { __VA_ARGS__; })

template <class Error>
void check_throws(const std::string& where, const std::string& text,
                  const std::function<void()>& statement) {
  try {
    statement();
  } catch (const Error& error) {
    if (std::string(error.what()).find(text) != std::string::npos) return;
    throw std::logic_error(where + "it said: " + error.what());
  }
  throw std::logic_error(where + "nothing was thrown");
}

// Tells the Python test that it has come this far, and waits for its line.
void hand_over(const char* message);

// Four floats in, and one of three choices out.
bridge_client::Options plain_options();
