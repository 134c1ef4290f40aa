#include "run/inputs.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "base/text.h"
#include "comm/watch/beat.h"
#include "comm/watch/link.h"
#include "config/settings.h"

namespace keel {
namespace {

/// Of two lists with a line of "KEY<tab>VALUE" for each input.
std::string first_difference(const std::string& odd_list, const std::string& usual_list) {
  const std::vector<std::string> odd_lines = split(odd_list, '\n');
  const std::vector<std::string> usual_lines = split(usual_list, '\n');
  const auto [odd_line, usual_line] = std::ranges::mismatch(odd_lines, usual_lines);
  if (odd_line == odd_lines.end() || usual_line == usual_lines.end()) return "it has other inputs";
  const std::vector<std::string> odd = split(*odd_line, '\t');
  const std::vector<std::string> usual = split(*usual_line, '\t');
  if (odd[0] != usual[0]) return fmt::format("only one of them has {}", std::min(odd[0], usual[0]));
  return fmt::format("{} is {} there, not {}", odd[0], printable(odd.back()), printable(usual.back()));
}

/// The lowest rank that has the commonest digest, and the lowest that has not. Empty if all are alike.
std::string choose_usual_and_odd(const std::vector<std::string>& digests) {
  std::map<std::string, int> votes;
  for (const std::string& digest : digests) ++votes[digest];
  if (votes.size() == 1) return "";
  const auto usual = std::ranges::max_element(digests, {}, [&](const std::string& digest) { return votes[digest]; });
  const auto odd = std::ranges::find_if(digests, [&](const std::string& digest) { return digest != *usual; });
  return fmt::format("{} {}", usual - digests.begin(), odd - digests.begin());
}

std::int64_t largest_in_any_part(const RunData& data, std::int64_t (Dataset::*figure)() const) {
  std::int64_t largest = 0;
  for (const Dataset* part : {data.train.get(), data.eval.get(), data.test.get()}) {
    if (part != nullptr) largest = std::max(largest, (part->*figure)());
  }
  return largest;
}

}  // namespace

void first_rank_first(const World& world, const std::function<void()>& work) {
  for (const bool first : {true, false}) {
    world.together([&] {
      if (world.is_first() == first) work();
    });
  }
}

Layout agree_on_layout(const RankContext& context) {
  const bool machines_are_alike = !context.world.first_to_differ(std::to_string(context.placement.local_ranks));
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
  for (std::string& plugin : config.plugins.names) plugin = fs::path(plugin).filename();
  config.memory.offload_dir = config.memory.offload_dir ? "set" : "";
  config.threads.reset();
  std::vector<std::string> lines;
  for (const Setting& setting : settings_of(config))
    lines.push_back(fmt::format("{}\t{}", setting.key, printable(setting.field.show(), 1000)));
  for (const auto& [key, value] : identity) lines.push_back(fmt::format("{}\t{}", key, printable(value, 1000)));
  for (const Dataset* dataset : datasets)
    lines.push_back("the validation or test data\t" + (dataset != nullptr ? dataset->fingerprint() : "none"));
  const std::string own = join(lines, "\n");

  const std::string pair = world.confer([&] { return Hasher().add_field(own).digest(); }, choose_usual_and_odd);
  if (pair.empty()) return;
  const int usual = std::stoi(pair);
  const int odd = std::stoi(pair.substr(pair.find(' ')));
  const auto refuse = [&](const std::vector<std::string>& texts) -> std::string {
    const std::vector<std::string> there = watch::unpack(texts[odd]);
    const std::vector<std::string> elsewhere = watch::unpack(texts[usual]);
    throw bad_input(
        "rank {} read other settings, data or model files on {} than rank {} on {}: {}. Give every machine the same.",
        odd, there.at(0), usual, elsewhere.at(0), first_difference(there.at(1), elsewhere.at(1)));
  };
  const bool speaks = world.rank() == usual || world.rank() == odd;
  world.confer([&] { return speaks ? watch::pack({watch::own_host_name(), own}) : ""; }, refuse);
}

std::int64_t sequence_length(const RunConfig& config, const Architecture& architecture) {
  return config.data.seq_length.value_or(std::clamp<std::int64_t>(architecture.max_positions, 2, 2048));
}

DatasetOptions dataset_options(const RunConfig& config, ModelSource& model) {
  const Architecture& architecture = model.architecture();
  const std::vector<TokenId> stop_tokens = model.stop_tokens();
  DatasetOptions options{.seq_length = sequence_length(config, architecture), .vocabulary = architecture.vocabulary};
  options.tokenizer = [&model]() -> const Tokenizer& { return model.tokenizer(); };
  options.tokenizer_path = [&model] { return model.locate_tokenizer(); };
  options.side_inputs = model.side_input_readers();
  options.in_streams = architecture.reads_streams;
  if (!stop_tokens.empty()) options.fallback_end_token = stop_tokens.front();
  // One process builds the cache while the others wait.
  options.threads = static_cast<int>(config.threads.value_or(available_cores()));
  return options;
}

void fit_data_to_model(RunData& data, const RunFile& run, DataUse use, const Architecture& architecture,
                       Reporter& reporter) {
  if (use == DataUse::train && run.config.eval.batches == 0) {
    data.eval.reset();
    data.test.reset();
  }
  if (longest_sample(data) <= architecture.max_positions) return;
  const std::string fault =
      fmt::format("the data has samples of {} tokens, but the model has {}.", with_commas(longest_sample(data)),
                  counted(architecture.max_positions, "position"));
  if (architecture.positions_are_limited)
    throw bad_input("{} Lower {} to {} or less.", fault, run.cite("data.seq_length"), architecture.max_positions);
  reporter.warn(fault + " To extend its context, set model.config.max_position_embeddings too.");
}

RunData open_data_for(const RankContext& context, DataUse use, ModelSource& model) {
  RunData data = open_run_data(context.run, use, dataset_options(context.run.config, model), context.observer);
  fit_data_to_model(data, context.run, use, model.architecture(), context.observer);
  return data;
}

std::int64_t longest_sample(const RunData& data) {
  return std::max(data.transformed_length, largest_in_any_part(data, &Dataset::longest));
}

std::int64_t decoding_bytes(const RunData& data) { return largest_in_any_part(data, &Dataset::decoding_bytes); }

void load_state(const RankContext& context, const std::optional<Checkpoint>& checkpoint,
                const std::optional<PretrainedWeights>& weights, ModelState& state) {
  context.world.together([&] {
    if (checkpoint) {
      checkpoint->load_into(state);
    } else if (weights) {
      weights->load_into(state, context.run.config.train.seed, context.device.threads());
    } else {
      initialise_randomly(state, context.run.config.train.seed, context.device.threads());
    }
  });
  if (checkpoint || (weights && weights->is_read_in_shares())) state.gather_from_copies(/*weights_only=*/!checkpoint);
  state.weights_were_written();
}

void load_trained_state(const RankContext& context, const Checkpoint& checkpoint, ModelState& state) {
  context.world.together([&] {
    std::vector<StatePiece> trained = state.pieces_to_read();
    std::erase_if(trained,
                  [](const StatePiece& piece) { return piece.spec->is_frozen && piece.spec->dtype != at::kFloat; });
    checkpoint.fill(trained);
  });
  state.gather_from_copies(/*weights_only=*/false);
  state.weights_were_written();
}

}  // namespace keel
