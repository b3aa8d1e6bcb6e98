// Where a server is, and what it takes to be let in.
#pragma once

#include <string>

namespace bridge_client {
struct Options;
}

namespace bridge_client::detail {

struct Endpoint {
  // Fills in what is not given from the environment.
  static Endpoint resolve(const Options& options);

  // The same, at the HOST:PORT of a redirect. An empty HOST keeps this one.
  Endpoint redirected(const std::string& target) const;
  std::string address() const { return host + ":" + port; }
  bool has_tls() const { return !ca_pem.empty() || !cert_pem.empty(); }

  std::string host, port, token, ca_pem, cert_pem, key_pem;
};

}  // namespace bridge_client::detail
