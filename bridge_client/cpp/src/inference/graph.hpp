// Runs a policy's ONNX file on rows. docs/export.md holds the file's contract.
#pragma once

#include <random>

#include "wire/records.hpp"

namespace bridge_client::detail {

class Graph {
 public:
  virtual ~Graph() = default;

  // Fills in each row's next state and, unless it is a logged one, its action, sample and
  // log-probability. Episodes that train explore.
  virtual void decide(std::vector<Row>& rows, std::mt19937_64& random) = 0;
};

// Defined by graph_onnx.cpp or graph_absent.cpp.
std::unique_ptr<Graph> load_graph(const Declaration& declaration, const std::string& onnx);

}  // namespace bridge_client::detail
