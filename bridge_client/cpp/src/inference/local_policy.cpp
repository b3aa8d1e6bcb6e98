#include "inference/local_policy.hpp"

namespace bridge_client::detail {

void LocalPolicy::receive(Policy policy) {
  newest_version_ = policy.version;
  waiting_ = std::move(policy);
  load_newest();
}

void LocalPolicy::forget() {
  waiting_.reset();
  newest_version_ = loading_version_ = version_ = 0;
}

void LocalPolicy::load_newest() {
  if (loading_.valid() && loading_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    graph_ = loading_.get();
    version_ = loading_version_;
  }
  if (!waiting_ || loading_.valid()) return;
  Policy policy = *std::exchange(waiting_, std::nullopt);
  if (real_time_ && graph_) {
    loading_version_ = policy.version;
    loading_ =
        std::async(std::launch::async, load_graph, std::cref(declaration_), std::move(policy.onnx));
  } else {
    graph_ = load_graph(declaration_, policy.onnx);
    version_ = policy.version;
  }
}

void LocalPolicy::decide(std::vector<Row>& rows) {
  load_newest();
  graph_->decide(rows, random_);
  for (Row& row : rows) {
    if (row.kind != RowKind::act) continue;
    // To a new server, a former one's policy is only a stand-in.
    row.kind = version_ ? RowKind::sampled : RowKind::fallback;
    row.policy_version = version_;
  }
}

}  // namespace bridge_client::detail
