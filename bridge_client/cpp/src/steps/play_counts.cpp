#include "steps/play_counts.hpp"

namespace bridge_client::detail {

void PlayCounts::count(const PendingRows& pending) {
  latest_ = Clock::now();
  if (steps_ == 0) first_ = latest_;
  const Record* stepped = nullptr;
  for (const Row& row : pending.rows) {
    Record& record = *row.lane->record;
    // A lone agent's first reward follows no action.
    if (record.begun || row.lane->agent) record.total_reward += row.reward;
    deadline_misses_ += pending.late || row.kind == RowKind::fallback;
    // An episode's rows lie together, and make one step.
    if (!is_last(row.kind) && std::exchange(stepped, &record) != &record) ++steps_;
  }
  if (pending.end && !pending.end->abandoned) {
    returns_.add(pending.end->record->total_reward);
    for (const auto& [name, number] : pending.end->stats) stats_[name].add(number);
  }
}

Summary PlayCounts::summary() const {
  Summary summary;
  summary.episodes = returns_.count;
  summary.steps = steps_;
  summary.deadline_misses = deadline_misses_;
  if (returns_.count) summary.return_mean = returns_.value;
  const double seconds = std::chrono::duration<double>(latest_ - first_).count();
  if (seconds > 0) summary.steps_per_s = static_cast<double>(steps_) / seconds;
  for (const auto& [name, mean] : stats_) summary.stats[name] = mean.value;
  return summary;
}

}  // namespace bridge_client::detail
