#include "transport/endpoint.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "bridge_client/client.hpp"
#include "bridge_client/errors.hpp"
#include "text.hpp"

namespace bridge_client::detail {
namespace {

constexpr char default_address[] = "127.0.0.1:9900";

std::string or_environment(const std::string& given, const char* variable) {
  const char* found = std::getenv(variable);
  return given.empty() && found ? found : given;
}

std::string trimmed(const std::string& text) {
  const char* blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

// A bare port, or an empty host, leaves the endpoint's host as it is.
void set_address(Endpoint& endpoint, const std::string& given, const std::string& name) {
  const std::string address = trimmed(given);
  const std::size_t colon = address.rfind(':');
  const std::string host = colon == std::string::npos ? "" : address.substr(0, colon);
  const std::string port = colon == std::string::npos ? address : address.substr(colon + 1);
  const bool bracketed = host.size() > 2 && host.front() == '[' && host.back() == ']';
  const bool good_host = bracketed || host.find_first_of(" \t\r\n:/") == std::string::npos;
  const bool good_port = !port.empty() && port.size() <= 5 &&
                         port.find_first_not_of("0123456789") == std::string::npos &&
                         std::stoi(port) <= 65535;
  if (!good_host || !good_port) {
    throw InvalidData(name + ": expected HOST:PORT, as in " + default_address + "; got " +
                      in_quotes(given) + ".");
  }
  if (!host.empty()) endpoint.host = host;
  endpoint.port = port;
}

std::string read_pem(const std::string& path, const std::string& name) {
  if (path.empty()) return "";
  std::string content;
  const auto close = [](std::FILE* open) { std::fclose(open); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  char block[4096];
  while (const std::size_t length = file ? std::fread(block, 1, sizeof block, file.get()) : 0) {
    content.append(block, length);
  }
  if (!file || std::ferror(file.get())) {
    const char* reason = std::strerror(errno);
    throw InvalidData(name + ": cannot read " + path + ": " + reason + ".");
  }
  if (content.find("-----BEGIN") == std::string::npos) {
    throw InvalidData(name + ": expected a PEM file, and " + path + " is none.");
  }
  return content;
}

}  // namespace

Endpoint Endpoint::resolve(const Options& options) {
  Endpoint endpoint;
  set_address(endpoint, default_address, "address");
  if (const auto address = or_environment(options.address, "BRIDGE_ADDRESS"); !address.empty()) {
    set_address(endpoint, address, "address");
  }
  endpoint.token = trimmed(or_environment(options.token, "BRIDGE_TOKEN"));
  const auto printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (!std::all_of(endpoint.token.begin(), endpoint.token.end(), printable)) {
    throw InvalidData("token: expected one line of printable ASCII characters.");
  }
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    throw InvalidData("tls_cert and tls_key: give both or neither.");
  }
  endpoint.ca_pem = read_pem(or_environment(options.tls_ca, "BRIDGE_TLS_CA"), "tls_ca");
  endpoint.cert_pem = read_pem(options.tls_cert, "tls_cert");
  endpoint.key_pem = read_pem(options.tls_key, "tls_key");
  return endpoint;
}

Endpoint Endpoint::redirected(const std::string& target) const {
  Endpoint other = *this;
  set_address(other, target, "The server's redirect");
  return other;
}

}  // namespace bridge_client::detail
