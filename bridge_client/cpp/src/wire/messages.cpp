#include "wire/messages.hpp"

#include <algorithm>
#include <set>

#include "bridge_client/errors.hpp"
#include "rllib_bridge/v1/bridge.pb.h"
#include "wire/numbers.hpp"

namespace bridge_client::detail {
namespace {

namespace pb = rllib_bridge::v1;
using Columns = google::protobuf::RepeatedPtrField<std::string>;

std::string bytes_of(const Value& numbers) {
  return {static_cast<const char*>(numbers.data()),
          numbers.size() * describe(numbers.dtype()).bytes};
}

template <class Message>
Message* with_shape(Message* message, const Space& space) {
  for (std::size_t size : space.shape()) message->add_shape(static_cast<std::uint32_t>(size));
  return message;
}

void encode_space(const Space& space, pb::Space* message) {
  const auto add_choices = [&](auto add) {
    const auto low = space.low().to_vector<std::int64_t>();
    const auto high = space.high().to_vector<std::int64_t>();
    for (std::size_t i = 0; i < low.size(); ++i) add(high[i] - low[i] + 1, low[i]);
  };
  if (space.kind() == Space::Kind::box) {
    pb::Box* box = with_shape(message->mutable_box(), space);
    box->set_dtype(static_cast<pb::DataType>(space.dtype()));
    box->set_low(bytes_of(space.low()));
    box->set_high(bytes_of(space.high()));
  } else if (space.kind() == Space::Kind::discrete) {
    add_choices([&](std::int64_t n, std::int64_t start) {
      message->mutable_discrete()->set_n(n);
      message->mutable_discrete()->set_start(start);
    });
  } else if (space.kind() == Space::Kind::multi_discrete) {
    pb::MultiDiscrete* choices = with_shape(message->mutable_multi_discrete(), space);
    add_choices([&](std::int64_t n, std::int64_t start) {
      choices->add_nvec(n);
      choices->add_start(start);
    });
  } else if (space.kind() == Space::Kind::multi_binary) {
    with_shape(message->mutable_multi_binary(), space);
  }
  for (const Space::Signal& signal : space.signals()) {
    pb::Signal* sent = message->add_signals();
    sent->set_name(signal.name);
    sent->set_unit(signal.unit);
  }
  for (std::size_t i = 0; i < space.children().size(); ++i) {
    if (space.kind() == Space::Kind::tuple) {
      encode_space(space.children()[i], message->mutable_tuple()->add_spaces());
    } else {
      pb::Dict::Entry* entry = message->mutable_dict()->add_entries();
      entry->set_key(space.keys()[i]);
      encode_space(space.children()[i], entry->mutable_space());
    }
  }
}

void append(Columns* columns, const Cells& cells) {
  for (int leaf = 0; leaf < static_cast<int>(cells.size()); ++leaf) {
    (leaf < columns->size() ? columns->Mutable(leaf) : columns->Add())->append(cells[leaf]);
  }
}

// Puts calls' rows into a Step, each call's as the next tick.
class Composer {
 public:
  Composer(const Declaration& declaration, pb::Step* step)
      : declaration_(declaration), step_(step), by_role_(declaration.roles.size()) {}

  void add(const PendingRows& pending) {
    for (const Row& row : pending.rows) {
      mention(*row.lane);
      by_role_[row.lane->role].emplace_back(&row, tick_);
      ticked_ |= is_given(row.kind);
    }
    for (const auto& [record, cells] : pending.states) {
      mention(*record);
      states_.push_back({record->number, &cells, tick_});
    }
    if (pending.end) {
      mention(*pending.end->record);
      pb::End* end = step_->add_ends();
      end->set_episode(pending.end->record->number);
      end->set_abandoned(pending.end->abandoned);
      for (const auto& [name, number] : pending.end->stats) (*end->mutable_stats())[name] = number;
    }
    ++tick_;
  }

  void finish() {
    for (std::uint32_t role = 0; role < by_role_.size(); ++role) {
      if (!by_role_[role].empty()) write_rows(role, step_->add_rows());
    }
    for (const State& state : states_) {
      pb::States* states = step_->mutable_states();
      states->add_episodes(state.episode);
      append(states->mutable_columns(), *state.cells);
      if (ticked_) states->add_ticks(state.tick);
    }
  }

 private:
  struct State {
    std::uint64_t episode;
    const Cells* cells;
    std::uint32_t tick;
  };

  void mention(const Record& record) {
    if (record.announced || !mentioned_.insert(&record).second) return;
    pb::Start* start = step_->add_starts();
    start->set_episode(record.number);
    start->set_evaluation(!record.train);
    start->set_continued(record.continued);
  }

  void mention(const Lane& lane) {
    if (lane.announced || !mentioned_.insert(&lane).second) return;
    mention(*lane.record);
    pb::Join* join = step_->add_joins();
    join->set_lane(lane.number);
    join->set_episode(lane.record->number);
    join->set_role(lane.role);
    if (!lane.agent) return;
    if (const auto* number = std::get_if<std::int64_t>(&lane.agent->id())) {
      join->set_number(*number);
    } else {
      join->set_name(lane.agent->str());
    }
  }

  void write_rows(std::uint32_t role, pb::Rows* message) const {
    bool any_mask = false, any_info = false;
    message->set_role(role);
    for (const auto& [row, tick] : by_role_[role]) {
      message->add_lanes(row->lane->number);
      message->add_kinds(static_cast<pb::RowKind>(row->kind));
      message->add_rewards(row->reward);
      append(message->mutable_observations(), row->observation);
      // Without given rows no lane comes twice, so no ticks are needed.
      if (ticked_) message->add_ticks(tick);
      if (is_given(row->kind)) append(message->mutable_actions(), row->action);
      if (row->kind == RowKind::sampled) {
        message->mutable_samples()->append(reinterpret_cast<const char*>(row->sample.data()),
                                           row->sample.size() * sizeof(float));
        message->add_log_probabilities(row->log_probability);
        message->add_policy_versions(row->policy_version);
      }
      any_mask |= !row->mask.empty();
      any_info |= !row->info.empty();
    }
    if (any_mask) write_masks(role, message);
    if (!any_info) return;
    for (const auto& item : by_role_[role]) message->add_infos(item.first->info);
  }

  void write_masks(std::uint32_t role, pb::Rows* message) const {
    const auto& leaves = declaration_.roles[role].actions.leaves();
    const auto& rows = by_role_[role];
    for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
      std::string* column = message->add_masks();
      const std::size_t width = leaves[leaf].mask_bytes;
      for (std::size_t i = 0; i < rows.size(); ++i) {
        const Cells& mask = rows[i].first->mask;
        if (mask.empty() || mask[leaf].empty()) continue;
        column->resize(rows.size() * width, '\1');  // Rows without a mask allow everything.
        column->replace(i * width, width, mask[leaf]);
      }
    }
  }

  const Declaration& declaration_;
  pb::Step* step_;
  std::vector<std::vector<std::pair<const Row*, std::uint32_t>>> by_role_;
  std::vector<State> states_;
  std::set<const void*> mentioned_;
  std::uint32_t tick_ = 0;
  bool ticked_ = false;
};

[[noreturn]] void refuse(const std::string& expected) {
  throw BridgeError("The server broke the protocol: expected " + expected + ".");
}

template <class Message>
std::optional<std::uint64_t> seed_of(const Message& message) {
  return message.has_seed() ? std::optional<std::uint64_t>(message.seed().value()) : std::nullopt;
}

void decode_actions(const Declaration& declaration, const pb::Actions& actions, Reply& reply) {
  if (actions.role() >= declaration.roles.size()) refuse("actions for a declared role");
  const auto& leaves = declaration.roles[actions.role()].actions.leaves();
  if (actions.columns_size() != static_cast<int>(leaves.size())) refuse("a column for each leaf");
  for (int leaf = 0; leaf < actions.columns_size(); ++leaf) {
    const std::string& column = actions.columns(leaf);
    const std::size_t bytes = leaves[leaf].bytes;
    if (column.size() != bytes * actions.lanes_size()) refuse("an action for each lane");
    for (int row = 0; row < actions.lanes_size(); ++row) {
      Cells& cells = reply.actions[actions.lanes(row)];
      cells.resize(leaves.size());
      cells[leaf] = column.substr(row * bytes, bytes);
    }
  }
}

}  // namespace

std::string encode_hello(const Declaration& declaration, const Options& options,
                         const std::string& client_id) {
  pb::ClientMessage message;
  pb::Hello* hello = message.mutable_hello();
  hello->mutable_version()->set_major(protocol_major);
  hello->mutable_version()->set_minor(protocol_minor);
  hello->set_client_id(client_id);
  hello->set_name(options.name);
  hello->set_multi_agent(declaration.multi_agent);
  hello->set_local_inference(options.inference_mode == InferenceMode::local);
  hello->set_action_deadline_s(options.action_deadline_s.value_or(0));
  hello->set_period_s(options.period_s.value_or(0));
  for (const DeclaredRole& declared : declaration.roles) {
    pb::Role* role = hello->add_roles();
    role->set_name(declared.name);
    encode_space(declared.observations.space(), role->mutable_observation_space());
    encode_space(declared.actions.space(), role->mutable_action_space());
  }
  if (declaration.states) encode_space(declaration.states->space(), hello->mutable_state_space());
  return message.SerializeAsString();
}

std::string encode_step(const Declaration& declaration, const Step& step, std::uint64_t sequence) {
  pb::ClientMessage message;
  pb::Step* encoded = message.mutable_step();
  encoded->set_sequence(sequence);
  encoded->set_last(step.last);
  encoded->set_policy_version(step.policy_version);
  Composer composer(declaration, encoded);
  for (const PendingRowsPtr& pending : step.calls) composer.add(*pending);
  composer.finish();
  std::map<std::uint32_t, pb::Actions*> applied;
  for (const PendingRowsPtr& pending : step.applied) {
    for (const Row& row : pending->rows) {
      pb::Actions*& actions = applied[row.lane->role];
      if (!actions) actions = encoded->add_applied();
      actions->set_role(row.lane->role);
      actions->add_lanes(row.lane->number);
      append(actions->mutable_columns(), row.action);
    }
  }
  for (const RecordPtr& record : step.offers) {
    pb::Offer* offer = encoded->add_offers();
    offer->set_episode(record->number);
    offer->set_seat(record->copy);
  }
  return message.SerializeAsString();
}

Welcome decode_welcome(const std::string& bytes) {
  pb::ServerMessage message;
  if (!message.ParseFromString(bytes) || !message.has_welcome()) refuse("a Welcome");
  const pb::Welcome& got = message.welcome();
  Welcome welcome;
  welcome.major_version = (got.version().major)();  // Some C libraries have macros of these names.
  welcome.minor_version = (got.version().minor)();
  welcome.resumed = got.resumed();
  welcome.driven = got.driven();
  welcome.evaluates = got.evaluates();
  welcome.seed = seed_of(got);
  welcome.options = got.options();
  welcome.redirect = got.redirect();
  welcome.max_message_bytes = got.max_message_bytes();
  welcome.max_open_episodes = got.max_open_episodes();
  return welcome;
}

Reply decode_reply(const Declaration& declaration, const std::string& bytes) {
  pb::ServerMessage message;
  if (!message.ParseFromString(bytes) || !message.has_reply()) refuse("a Reply");
  const pb::Reply& got = message.reply();
  Reply reply;
  reply.sequence = got.sequence();
  reply.refusal = got.refusal();
  reply.options = got.options();
  reply.evaluate = got.evaluate();
  reply.aborted.assign(got.aborted().begin(), got.aborted().end());
  for (const pb::Actions& actions : got.actions()) decode_actions(declaration, actions, reply);
  for (const pb::Grant& grant : got.grants()) {
    reply.grants.push_back({grant.episode(), seed_of(grant), grant.options()});
  }
  if (got.has_policy()) {
    reply.policy = Policy{got.policy().version(), got.policy().onnx(), got.policy().upload_rows()};
  }
  return reply;
}

}  // namespace bridge_client::detail
