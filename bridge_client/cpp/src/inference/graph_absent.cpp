// Stands in for graph_onnx.cpp in a build without onnxruntime.
#include <stdexcept>

#include "inference/graph.hpp"

namespace bridge_client {

bool has_local_inference() { return false; }

// `connect` refuses local inference before it comes to this.
std::unique_ptr<detail::Graph> detail::load_graph(const Declaration&, const std::string&) {
  throw std::logic_error("This build has no local inference.");
}

}  // namespace bridge_client
