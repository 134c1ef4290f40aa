#include "train/inputs.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "base/text.h"
#include "config/settings.h"

namespace keel {

void first_rank_first(const World& world, const std::function<void()>& work) {
  for (const bool first : {true, false}) {
    world.together([&] {
      if (world.is_first() == first) work();
    });
  }
}

Layout agree_on_layout(const RankContext& context) {
  const std::string own = std::to_string(context.placement.local_ranks);
  const bool machines_are_alike = std::ranges::count(context.world.gather_text(own), own) == context.world.size();
  Layout layout;
  context.world.together([&] {
    layout = make_layout(context.run, context.world.size(), machines_are_alike ? context.placement.local_ranks : 0);
  });
  return layout;
}

void require_same_inputs(const World& world, RunConfig config, const std::vector<const Dataset*>& datasets,
                         const RunIdentity& identity) {
  // Paths and threads may differ between machines.
  config.model = {};
  config.data = {};
  config.output = {};
  config.launch = {};
  config.memory.offload_dir = config.memory.offload_dir ? "set" : "";
  config.threads.reset();
  Hasher hasher;
  hasher.add_field(to_yaml(config));
  for (const Dataset* dataset : datasets) hasher.add_field(dataset != nullptr ? dataset->fingerprint() : "");
  for (const auto& [key, value] : identity) hasher.add_field(value);
  const std::vector<std::string> digests = world.gather_text(hasher.digest());
  const auto odd = std::ranges::find_if(digests, [&](const std::string& digest) { return digest != digests.front(); });
  if (odd == digests.end()) return;
  throw SharedError(
      ExitStatus::bad_input,
      fmt::format("rank {} read other settings, data or model files than rank 0. Give every machine the same.",
                  odd - digests.begin()));
}

std::int64_t largest_on_any_rank(const World& world, std::int64_t value) {
  for (const std::string& text : world.gather_text(std::to_string(value)))
    value = std::max<std::int64_t>(value, std::stoll(text));
  return value;
}

std::int64_t sequence_length(const RunConfig& config, const Architecture& architecture) {
  return config.data.seq_length.value_or(std::clamp<std::int64_t>(architecture.max_positions, 2, 2048));
}

RunData open_data_for(const RankContext& context, DataUse use, ModelSource& model) {
  const RunFile& run = context.run;
  const Architecture& architecture = model.architecture();
  const std::vector<TokenId> stop_tokens = model.stop_tokens();
  DatasetOptions options{.seq_length = sequence_length(run.config, architecture),
                         .vocabulary = architecture.vocabulary};
  options.tokenizer = [&model]() -> const Tokenizer& { return model.tokenizer(); };
  options.tokenizer_path = [&model] { return model.locate_tokenizer(); };
  if (!stop_tokens.empty()) options.fallback_end_token = stop_tokens.front();
  // One process builds the cache while the others wait.
  options.threads = static_cast<int>(run.config.threads.value_or(available_cores()));
  RunData data = open_run_data(run, use, options, context.observer);
  if (use == DataUse::train && run.config.eval.batches == 0) {
    data.eval.reset();
    data.test.reset();
  }
  if (longest_sample(data) > architecture.max_positions) {
    const std::string fault =
        fmt::format("the data has samples of {} tokens, but the model has {}.", with_commas(longest_sample(data)),
                    counted(architecture.max_positions, "position"));
    if (architecture.positions_are_limited)
      throw bad_input("{} Lower {} to {} or less.", fault, run.cite("data.seq_length"), architecture.max_positions);
    context.observer.warn(fault + " To extend its context, set model.config.max_position_embeddings too.");
  }
  return data;
}

std::int64_t longest_sample(const RunData& data) {
  std::int64_t longest = 0;
  for (const Dataset* part : {data.train.get(), data.eval.get(), data.test.get()}) {
    if (part != nullptr) longest = std::max(longest, part->longest());
  }
  return longest;
}

void load_state(const RankContext& context, const std::optional<Checkpoint>& checkpoint,
                const std::optional<PretrainedWeights>& weights, ModelState& state) {
  context.world.together([&] {
    if (checkpoint) {
      checkpoint->load_into(state);
    } else if (weights) {
      weights->load_into(state);
    } else {
      initialise_randomly(state, context.run.config.train.seed, context.device.threads());
    }
  });
  state.weights_were_written();
}

}  // namespace keel
