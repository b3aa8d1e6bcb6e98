#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cmath>

#include "bridge_client/errors.hpp"
#include "inference/graph.hpp"
#include "text.hpp"
#include "wire/json.hpp"

namespace bridge_client::detail {
namespace {

constexpr char known_format[] = "1";

ONNXTensorElementDataType element_type(DataType dtype) {
  constexpr ONNXTensorElementDataType types[] = {
      ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
      ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
      ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,   ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
      ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,   ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
      ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,
      ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,  ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
  };
  return types[static_cast<int>(dtype) - 1];
}

Ort::Session open_session(const std::string& onnx) {
  // Never destroyed: a client may outlive the program's static objects.
  static Ort::Env* const environment = [] {
    auto* made = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "bridge_client");
    made->DisableTelemetryEvents();
    return made;
  }();
  Ort::SessionOptions options;
  // More threads would spin on the simulator's cores, and start again with each new version.
  options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1);
  return Ort::Session(*environment, onnx.data(), onnx.size(), options);
}

[[noreturn]] void damaged(const std::string& what) {
  throw BridgeError("The policy is damaged: " + what + " is missing or wrong.");
}

const Json& member(const Json& object, const std::string& key) {
  const Json* found = object.find(key);
  if (!found) damaged(in_quotes(key));
  return *found;
}

std::size_t size_at(const Json& policy, const std::string& key) {
  const double size = member(policy, key).number.value_or(-1);
  if (!(size >= 0 && size <= INT32_MAX)) damaged(in_quotes(key));
  return static_cast<std::size_t>(size);
}

// One run of one policy.
class Batch {
 public:
  Batch(std::size_t rows, std::string prefix) : rows_(rows), prefix_(std::move(prefix)) {}

  // Returns the input's memory, to be filled.
  template <class T>
  T* feed(const std::string& name, DataType dtype, const Shape& shape) {
    std::vector<std::int64_t> sizes{static_cast<std::int64_t>(rows_)};
    sizes.insert(sizes.end(), shape.begin(), shape.end());
    input_names_.push_back(prefix_ + name);
    inputs_.push_back(Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), sizes.data(),
                                               sizes.size(), element_type(dtype)));
    return inputs_.back().GetTensorMutableData<T>();
  }

  // Returns the output's index.
  std::size_t ask_for(const std::string& name, DataType dtype, std::size_t row_size) {
    output_names_.push_back(prefix_ + name);
    expected_.emplace_back(element_type(dtype), rows_ * row_size);
    return expected_.size() - 1;
  }

  void run(Ort::Session& session) {
    const auto inputs = pointers(input_names_), outputs = pointers(output_names_);
    outputs_ = session.Run(Ort::RunOptions(nullptr), inputs.data(), inputs_.data(), inputs.size(),
                           outputs.data(), outputs.size());
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const auto got = outputs_[i].GetTensorTypeAndShapeInfo();
      if (std::pair(got.GetElementType(), got.GetElementCount()) != expected_[i]) {
        damaged("the output " + in_quotes(output_names_[i]));
      }
    }
  }

  template <class Container>
  Container read(std::size_t output, std::size_t row, std::size_t length) const {
    const auto* first = outputs_[output].GetTensorData<typename Container::value_type>();
    return Container(first + row * length, first + (row + 1) * length);
  }

 private:
  static std::vector<const char*> pointers(const std::vector<std::string>& names) {
    std::vector<const char*> texts;
    for (const auto& name : names) texts.push_back(name.c_str());
    return texts;
  }

  std::size_t rows_;
  std::string prefix_;
  std::vector<std::string> input_names_, output_names_;
  std::vector<std::pair<ONNXTensorElementDataType, std::size_t>> expected_;
  std::vector<Ort::Value> inputs_, outputs_;
};

void feed_observations(Batch& batch, const DeclaredRole& role, const std::vector<Row*>& rows) {
  const auto& leaves = role.observations.leaves();
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const Space& space = leaves[i].space;
    char* out =
        batch.feed<char>("observation" + leaves[i].tensor_path, space.dtype(), space.shape());
    for (const Row* row : rows) out = std::copy_n(row->observation[i].data(), leaves[i].bytes, out);
  }
}

void feed_masks(Batch& batch, const DeclaredRole& role, const std::vector<Row*>& rows) {
  const auto& leaves = role.actions.leaves();
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const auto is_masked = [&](const Row* row) {
      return !row->mask.empty() && !row->mask[i].empty();
    };
    if (std::none_of(rows.begin(), rows.end(), is_masked)) continue;
    const std::size_t width = leaves[i].mask_bytes;
    char* out = batch.feed<char>("mask" + leaves[i].tensor_path, DataType::boolean, {width});
    for (const Row* row : rows) {
      out = is_masked(row) ? std::copy_n(row->mask[i].data(), width, out)
                           : std::fill_n(out, width, 1);
    }
  }
}

void feed_state(Batch& batch, std::size_t size, const std::vector<Row*>& rows) {
  float* out = batch.feed<float>("state", DataType::float32, {size});
  for (const Row* row : rows) {
    // A lane's first state is zeros, and so is one that another server's policy left.
    const auto& state = row->lane->policy_state;
    out = state.size() == size ? std::copy_n(state.data(), size, out) : std::fill_n(out, size, 0.f);
  }
}

template <class Draw>
void feed_noise(Batch& batch, const std::string& name, std::size_t size,
                const std::vector<Row*>& rows, Draw draw) {
  if (size == 0) return;
  float* out = batch.feed<float>(name, DataType::float32, {size});
  for (const Row* row : rows) {
    out = row->lane->record->train ? std::generate_n(out, size, draw) : std::fill_n(out, size, 0.f);
  }
}

class OnnxGraph : public Graph {
 public:
  OnnxGraph(const Declaration& declaration, const std::string& onnx)
      : declaration_(declaration), session_(open_session(onnx)) {
    if (const std::string format = metadata("bridge.format"); format != known_format) {
      throw BridgeError("The policy has format " + format + ", and this release reads format " +
                        known_format + ". Upgrade bridge_client.");
    }
    described_ = Json::parse(metadata("bridge.policies"), "bridge.policies");
  }

  void decide(std::vector<Row>& rows, std::mt19937_64& random) override {
    std::map<std::pair<std::uint32_t, std::string>, std::vector<Row*>> groups;
    for (Row& row : rows) groups[{row.lane->role, policy_of(*row.lane)}].push_back(&row);
    try {
      for (const auto& [key, group] : groups) {
        run(declaration_.roles[key.first], key.second, group, random);
      }
    } catch (const Ort::Exception& error) {
      throw BridgeError(std::string("The policy failed: ") + error.what());
    }
  }

 private:
  std::string metadata(const char* key) const {
    Ort::AllocatorWithDefaultOptions allocator;
    const auto text = session_.GetModelMetadata().LookupCustomMetadataMapAllocated(key, allocator);
    if (!text) damaged(in_quotes(key));
    return text.get();
  }

  std::string policy_of(const Lane& lane) const {
    const Json& role = member(member(described_, "roles"), declaration_.roles[lane.role].name);
    const Json& agents = member(role, "agents");
    const Json* own = lane.agent ? agents.find(lane.agent->str()) : nullptr;
    std::string name = (own ? *own : member(role, "policy")).text.value_or("");
    if (name.empty() && lane.agent) {
      throw InvalidData("agent " + show(*lane.agent) +
                        " has no policy: a policy_mapping_fn or a pattern chose them, and "
                        "training never saw this agent." +
                        suggest(lane.agent->str(), agents.keys));
    }
    return name;
  }

  void run(const DeclaredRole& role, const std::string& name, const std::vector<Row*>& rows,
           std::mt19937_64& random) {
    const Json& policy = member(member(described_, "policies"), name);
    const std::size_t state_size = size_at(policy, "state_size");
    const std::size_t sample_size = size_at(policy, "sample_size");
    const bool logged = rows.front()->kind == RowKind::logged;
    if (logged && state_size == 0) return;

    Batch batch(rows.size(), member(policy, "prefix").text.value_or(""));
    feed_observations(batch, role, rows);
    feed_masks(batch, role, rows);
    if (state_size) feed_state(batch, state_size, rows);
    feed_noise(batch, "normal_noise", size_at(policy, "normal_noise_size"), rows,
               [&] { return static_cast<float>(normal_(random)); });
    feed_noise(batch, "gumbel_noise", size_at(policy, "gumbel_noise_size"), rows,
               [&] { return static_cast<float>(gumbel_(random)); });
    const auto& leaves = role.actions.leaves();
    for (const Leaf& leaf : leaves) {
      batch.ask_for("action" + leaf.tensor_path, leaf.space.dtype(), leaf.size);
    }
    const auto sample = batch.ask_for("sample", DataType::float32, sample_size);
    const auto log_probability = batch.ask_for("log_probability", DataType::float32, 1);
    const auto state = state_size ? batch.ask_for("next_state", DataType::float32, state_size) : 0;
    batch.run(session_);

    using Floats = std::vector<float>;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      Row& row = *rows[i];
      if (state_size) row.next_state = batch.read<Floats>(state, i, state_size);
      if (logged) continue;
      row.sample = batch.read<Floats>(sample, i, sample_size);
      row.log_probability = batch.read<Floats>(log_probability, i, 1)[0];
      if (!std::isfinite(row.log_probability)) {
        throw BridgeError("The policy " + in_quotes(name) + " gave NaN or infinity for an action.");
      }
      for (std::size_t leaf = 0; leaf < leaves.size(); ++leaf) {
        row.action.push_back(batch.read<std::string>(leaf, i, leaves[leaf].bytes));
      }
    }
  }

  const Declaration& declaration_;
  Ort::Session session_;
  Json described_;
  // Doubles: a float's uniform number is 0 once in 2^24 draws, and its Gumbel number is infinite.
  std::normal_distribution<double> normal_;
  std::extreme_value_distribution<double> gumbel_;
};

}  // namespace

std::unique_ptr<Graph> load_graph(const Declaration& declaration, const std::string& onnx) {
  try {
    return std::make_unique<OnnxGraph>(declaration, onnx);
  } catch (const Ort::Exception& error) {
    throw BridgeError(std::string("The policy is not an ONNX file that can be run: ") +
                      error.what());
  }
}

}  // namespace bridge_client::detail

bool bridge_client::has_local_inference() { return true; }
