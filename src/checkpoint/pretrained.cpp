#include "checkpoint/pretrained.h"

#include <deque>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/weight_files.h"
#include "model/tensor_names.h"

namespace keel {
namespace {

std::vector<std::string> spellings_of(const std::string& name, const Architecture& architecture) {
  std::vector<std::string> spellings{name};
  if (name.starts_with(architecture.base_prefix)) spellings.push_back(name.substr(architecture.base_prefix.size()));
  if (architecture.tied_names.contains(name)) spellings.push_back(architecture.tied_names.at(name));
  return spellings;
}

void warn_of_unused(const std::vector<std::string>& unused, const fs::path& folder, Reporter& reporter) {
  if (unused.empty()) return;
  reporter.warn(
      fmt::format("{} holds {} that config.json has no use for, such as `{}`. The trained model leaves them out.",
                  folder.string(), counted(std::ssize(unused), "tensor"), printable(unused.front())));
}

/// The checkpoint's names for the parameters that come from it.
std::map<std::string, std::string> match_checkpoint(const Checkpoint& checkpoint, TensorSources unused,
                                                    const Model& model, const Assembly& assembly, Reporter& reporter) {
  std::map<std::string, std::string> by_plain_name;
  std::map<std::string, Shape> shapes;
  for (const auto& [name, source] : unused)
    shapes[by_plain_name[plain_name(name)] = name] = checkpoint.shapes().at(source);
  std::map<std::string, std::string> matches;
  for (const auto& [name, shape] : model.shapes) {
    const WeightOrigin origin = assembly.origin_of(name);
    if (origin.name.empty() || origin.tower) continue;
    const auto saved = by_plain_name.find(plain_name(origin.name));
    if (saved == by_plain_name.end() || shapes.at(saved->second) != shape) {
      throw bad_input("the checkpoint {} lacks `{}` in the shape {}. Undo the changes in model.config.",
                      checkpoint.folder().string(), origin.name, describe(shape));
    }
    unused.erase(matches[name] = saved->second);
  }
  std::vector<std::string> names;
  names.reserve(unused.size());
  for (const auto& [name, source] : unused) names.push_back(name);
  warn_of_unused(names, checkpoint.folder(), reporter);
  return matches;
}

std::vector<StatePiece> held_weights(const ModelState& state) {
  std::vector<StatePiece> pieces = state.held_pieces();
  std::erase_if(pieces, [](const StatePiece& piece) { return piece.slot != StatePiece::weights_slot; });
  return pieces;
}

void draw_initial_values(const StatePiece& piece, std::uint64_t seed, int threads) {
  piece.for_each_chunk(
      [&](const Box& box, const Tensor& chunk) { chunk.copy_(initial_values(*piece.spec, box, seed, threads)); });
}

}  // namespace

PretrainedWeights::PretrainedWeights(const WeightSources& sources, const Assembly& assembly, Reporter& reporter) {
  const Model model = build_model(assembly.architecture(), {}, 0);
  const fs::path* folder = std::get_if<fs::path>(&sources.model);
  std::map<std::optional<MediumKind>, WeightFiles> files(sources.towers.begin(), sources.towers.end());
  if (folder != nullptr) {
    files.emplace(std::nullopt, *folder);
  } else {
    adapters_.emplace(checkpoint_.emplace(std::get<Checkpoint>(sources.model)));
    in_checkpoint_ = match_checkpoint(*checkpoint_, adapters_->merged_tensors(), model, assembly, reporter);
  }
  Hasher hasher;
  for (const auto& [name, shape] : model.shapes) {
    const WeightOrigin origin = assembly.origin_of(name);
    if (origin.name.empty() || !files.contains(origin.tower)) continue;
    in_folders_[name] = files.at(origin.tower).claim(spellings_of(origin.name, assembly.given()), shape);
    hasher.add_field(sample_of(in_folders_[name]));
  }
  fingerprint_ = hasher.digest();
  if (folder != nullptr) warn_of_unused(files.at(std::nullopt).unclaimed(), *folder, reporter);
  for (const auto& [kind, tower] : sources.towers) {
    // A CLIP folder also holds a text tower and its projections.
    std::vector<std::string> unused = files.at(kind).unclaimed();
    std::erase_if(unused, [](const std::string& name) { return !plain_name(name).starts_with("encoder."); });
    warn_of_unused(unused, tower, reporter);
  }
}

void PretrainedWeights::load_into(ModelState& state, std::uint64_t seed, int threads) const {
  std::vector<StatePiece> from_checkpoint;
  for (const StatePiece& piece : held_weights(state)) {
    const std::string& name = piece.spec->name;
    if (in_folders_.contains(name)) {
      piece.for_each_chunk([&](const Box& box, const Tensor& chunk) { in_folders_.at(name).read_overlap(box, chunk); });
    } else if (in_checkpoint_.contains(name)) {
      from_checkpoint.push_back(piece);
    } else {
      draw_initial_values(piece, seed, threads);
    }
  }
  if (checkpoint_) load_from_checkpoint(from_checkpoint);
}

void PretrainedWeights::load_from_checkpoint(const std::vector<StatePiece>& pieces) const {
  std::deque<ParameterSpec> renamed;
  std::vector<StatePiece> as_stored = pieces;
  std::set<std::string> factor_names;
  for (StatePiece& piece : as_stored) {
    const std::string& name = in_checkpoint_.at(piece.spec->name);
    std::ranges::copy(adapters_->factors_of(name), std::inserter(factor_names, factor_names.end()));
    renamed.emplace_back(*piece.spec).name = adapters_->merged_tensors().at(name);
    piece.spec = &renamed.back();
  }
  checkpoint_->fill(as_stored);
  if (factor_names.empty()) return;
  const StoredTensors factors = checkpoint_->weights(factor_names);
  for (const StatePiece& piece : pieces) {
    piece.for_each_chunk([&](const Box& box, const Tensor& chunk) {
      adapters_->merge(in_checkpoint_.at(piece.spec->name), box, chunk, factors);
    });
  }
}

void initialise_randomly(ModelState& state, std::uint64_t seed, int threads) {
  for (const StatePiece& piece : held_weights(state)) draw_initial_values(piece, seed, threads);
}

}  // namespace keel
