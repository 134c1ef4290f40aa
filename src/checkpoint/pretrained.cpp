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
std::map<std::string, std::string> match_checkpoint(const Checkpoint& checkpoint, const Model& model,
                                                    const Assembly& assembly, Reporter& reporter) {
  std::map<std::string, std::string> by_plain_name;
  for (const auto& [name, shape] : checkpoint.shapes()) by_plain_name[plain_name(name)] = name;
  std::map<std::string, Shape> unused = checkpoint.shapes();
  std::map<std::string, std::string> matches;
  for (const auto& [name, shape] : model.shapes) {
    const WeightOrigin origin = assembly.origin_of(name);
    if (origin.name.empty() || origin.tower) continue;
    const auto saved = by_plain_name.find(plain_name(origin.name));
    if (saved == by_plain_name.end() || checkpoint.shapes().at(saved->second) != shape) {
      throw bad_input("the checkpoint {} lacks `{}` in the shape {}. Undo the changes in model.config.",
                      checkpoint.folder().string(), origin.name, describe(shape));
    }
    unused.erase(matches[name] = saved->second);
  }
  std::vector<std::string> names;
  names.reserve(unused.size());
  for (const auto& [name, shape] : unused) names.push_back(name);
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
    in_checkpoint_ =
        match_checkpoint(checkpoint_.emplace(std::get<Checkpoint>(sources.model)), model, assembly, reporter);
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
  std::deque<ParameterSpec> renamed;
  std::vector<StatePiece> from_checkpoint;
  for (const StatePiece& piece : held_weights(state)) {
    const std::string& name = piece.spec->name;
    if (in_folders_.contains(name)) {
      piece.for_each_chunk([&](const Box& box, const Tensor& chunk) { in_folders_.at(name).read_overlap(box, chunk); });
    } else if (in_checkpoint_.contains(name)) {
      renamed.emplace_back(*piece.spec).name = in_checkpoint_.at(name);
      from_checkpoint.emplace_back(piece).spec = &renamed.back();
    } else {
      draw_initial_values(piece, seed, threads);
    }
  }
  if (checkpoint_) checkpoint_->fill(from_checkpoint);
}

void initialise_randomly(ModelState& state, std::uint64_t seed, int threads) {
  for (const StatePiece& piece : held_weights(state)) draw_initial_values(piece, seed, threads);
}

}  // namespace keel
