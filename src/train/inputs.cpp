#include "train/inputs.h"

#include "base/parallel.h"
#include "base/text.h"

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

std::int64_t sequence_length(const RunConfig& config, const Architecture& architecture) {
  return config.data.seq_length.value_or(std::clamp<std::int64_t>(architecture.max_positions, 2, 2048));
}

std::unique_ptr<Dataset> open_run_data(const RankContext& context, DataUse use, ModelSource& model) {
  const DataConfig& data = context.run.config.data;
  const Architecture& architecture = model.architecture();
  const std::vector<TokenId> stop_tokens = model.stop_tokens();
  const std::string& file = use == DataUse::train ? data.train : data.eval.value();
  std::unique_ptr<Dataset> dataset = open_dataset(
      file,
      {.seq_length = sequence_length(context.run.config, architecture),
       .vocabulary = architecture.vocabulary,
       .pack = data.pack,
       .isolate_documents = data.isolate_documents,
       .keep_packed_tail = use == DataUse::evaluate,
       .unusable = data.unusable,
       .tokenizer = [&model]() -> const Tokenizer& { return model.tokenizer(); },
       .fallback_end_token = stop_tokens.empty() ? std::nullopt : std::optional(stop_tokens.front()),
       .cache_folder = data.cache_dir ? fs::path(*data.cache_dir) : user_cache_folder() / "keel" / "tokens",
       // One process builds the cache while the others wait.
       .threads = static_cast<int>(context.run.config.threads.value_or(available_cores()))},
      context.observer);
  if (dataset->longest() > architecture.max_positions) {
    const std::string fault =
        fmt::format("{} has samples of {} tokens, but the model has {}.", file, with_commas(dataset->longest()),
                    counted(architecture.max_positions, "position"));
    if (architecture.positions_are_limited) {
      throw bad_input("{} Lower {} to {} or less.", fault, context.run.cite("data.seq_length"),
                      architecture.max_positions);
    }
    context.observer.warn(fault + " To extend its context, raise max_position_embeddings in config.json too.");
  }
  return dataset;
}

std::int64_t typical_length(const Dataset& dataset) {
  const std::int64_t count = std::min<std::int64_t>(dataset.size(), 1000);
  std::int64_t tokens = 0;
  for (std::int64_t i = 0; i < count; ++i) tokens += dataset.sample_size(i * (dataset.size() / count)).tokens;
  return tokens / count;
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
