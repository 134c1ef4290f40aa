#include "checkpoint/checkpoint_writer.h"

#include <sstream>

#include "base/hash.h"
#include "base/text.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/shard_index.h"
#include "nn/architecture/architecture.h"

namespace keel {
namespace {

// An outcome is one of these marks, and the result or the fault.
constexpr char success_mark = '+';
constexpr char failure_mark = '-';

std::string outcome_of(const std::function<std::string()>& work) {
  try {
    return success_mark + work();
  } catch (const c10::Error& error) {
    return failure_mark + std::string(error.what_without_backtrace());
  } catch (const std::exception& error) {
    return failure_mark + std::string(error.what());
  }
}

std::string digest_to_text(const FileDigest& digest) { return fmt::format("{} {}", digest.bytes, digest.checksum); }

FileDigest digest_from_text(const std::string& text) {
  FileDigest digest;
  std::istringstream(text) >> digest.bytes >> digest.checksum;
  return digest;
}

Tensor make_staging(const std::vector<StatePiece>& pieces) {
  std::int64_t largest = 0;
  for (const StatePiece& piece : pieces) {
    if (!piece.tensor.is_cpu()) largest = std::max(largest, volume(rows_of(piece.box, row_chunks(piece.box).front())));
  }
  return largest > 0 ? pieces.front().device->allocate(largest, at::kFloat, Location::staging, Role::buffers)
                     : Tensor();
}

/// All ranks call it, and the first gets the file. One shard needs no index.
ModelFiles gather_index(const ModelState& state, const World& world) {
  if (world.size() == 1) return {};
  std::string own = world.is_first() ? shard_index_heading() : "";
  for (const auto& [name, is_extra, partition] : state.leading_partitions())
    own += shard_index_line(name, is_extra, partition);
  std::string all = join(world.gather_on_first(own), "");
  ModelFiles files;
  if (world.is_first()) files[shard_index_name] = std::move(all);
  return files;
}

/// Frees the space that a failed save took, and says what the run can go on from.
std::string clear_up_after_failure(const fs::path& parent, std::int64_t step) {
  std::error_code ignored;
  fs::remove_all(unfinished_folder(parent, step), ignored);
  const std::vector<std::int64_t> steps = list_checkpoints(parent);
  if (steps.empty()) return "There is no earlier one, so the same command starts the run again.";
  return fmt::format("The same command goes on from {}.", checkpoint_folder(parent, steps.back()).string());
}

}  // namespace

CheckpointWriter::CheckpointWriter(fs::path parent, const ModelFiles& model_files, const CarriedTensors& carried,
                                   Engine& engine, const World& world, std::function<void()> require_parent)
    : parent_(std::move(parent)),
      require_parent_(std::move(require_parent)),
      model_files_(model_files),
      carried_(carried),
      world_(world),
      pieces_(engine.state().owned_pieces()),
      staging_(make_staging(pieces_)),
      index_(gather_index(engine.state(), world)) {
  sort_for_shard(pieces_);
  manifest_.slots = engine.state().slots();
  manifest_.shapes = engine.model().shapes;
  manifest_.frozen = engine.model().frozen;
  manifest_.extras = engine.state().extra_shapes();
}

CheckpointWriter::~CheckpointWriter() {
  is_given_up_ = true;
  if (outcome_.valid()) outcome_.wait();
}

void CheckpointWriter::start(const CheckpointLabel& label, Retention kept) {
  finish();
  kept_ = std::move(kept);
  manifest_.label = label;
  collect(outcome_of([&] {
    if (world_.is_first()) {
      remove_unfinished_checkpoints(parent_);
      make_folder(unfinished_folder(parent_, step()));
      withdraw_unless_held();
    }
    return "";
  }));
  // The thread reads on a stream of its own, while the next update is computed.
  const bool unpacks = std::ranges::any_of(pieces_, [](const StatePiece& piece) { return piece.packed != nullptr; });
  if (staging_.defined() || unpacks) pieces_.front().device->synchronize();
  const auto state_is_read = std::make_shared<std::promise<void>>();
  state_is_read_ = state_is_read->get_future();
  in_background(world_.size() > 1 ? Stage::writing : Stage::committing, [this, state_is_read] {
    const FileDigest shard = write_own_files(std::move(*state_is_read));
    // A lone rank has nobody to wait for.
    if (world_.size() == 1) commit({shard});
    return digest_to_text(shard);
  });
  // Unpacking allocates from a CPU's pool, which would move the update's tensors from their planned places.
  if (unpacks && pieces_.front().device->where().is_cpu()) release_state();
}

void CheckpointWriter::release_state() {
  // A write that fails breaks its promise, which ends this wait too.
  if (state_is_read_.valid()) state_is_read_.wait();
}

void CheckpointWriter::in_background(Stage stage, std::function<std::string()> work) {
  outcome_ = std::async(std::launch::async, [work = std::move(work)] { return outcome_of(work); });
  stage_ = stage;
}

bool CheckpointWriter::is_busy() const {
  return stage_ != Stage::idle && outcome_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void CheckpointWriter::advance() {
  if (stage_ == Stage::idle) return;
  const std::vector<std::string> results = collect(outcome_.get());
  if (std::exchange(stage_, Stage::idle) == Stage::committing) return;
  std::vector<FileDigest> shards;
  std::ranges::transform(results, std::back_inserter(shards), digest_from_text);
  in_background(Stage::committing, [this, shards] {
    if (world_.is_first()) commit(shards);
    return "";
  });
}

void CheckpointWriter::finish() {
  while (stage_ != Stage::idle) advance();
}

std::vector<std::string> CheckpointWriter::collect(const std::string& own_outcome) const {
  std::vector<std::string> results;
  const auto keep_results = [&results](const std::vector<std::string>& outcomes) -> std::string {
    const auto failed = std::ranges::find(outcomes, failure_mark, [](const std::string& text) { return text.front(); });
    if (failed != outcomes.end()) {
      const auto rank = failed - outcomes.begin();
      return fmt::format("{}: {}", rank == 0 ? "" : fmt::format(" on rank {}", rank), failed->substr(1));
    }
    results = outcomes;
    for (std::string& result : results) result.erase(0, 1);
    return "";
  };
  if (const std::string fault = world_.confer([&] { return own_outcome; }, keep_results); !fault.empty()) {
    world_.from_first([&]() -> std::string {
      throw failure("the checkpoint of update {} failed{} {}", step(), fault, clear_up_after_failure(parent_, step()));
    });
  }
  return results;
}

void CheckpointWriter::withdraw_unless_held() const try { require_parent_(); } catch (const Error&) {
  std::error_code ignored;
  fs::remove_all(unfinished_folder(parent_, step()), ignored);
  throw;
}

FileDigest CheckpointWriter::write_own_files(std::promise<void> state_is_read) const {
  const fs::path folder = unfinished_folder(parent_, step());
  std::vector<SafetensorsEntry> entries;
  entries.reserve(pieces_.size());
  for (const StatePiece& piece : pieces_)
    entries.push_back({shard_entry_name(piece), safetensors_name(piece.tensor.scalar_type()), shape_of(piece.box)});
  Hasher hasher;
  SafetensorsWriter writer(folder / shard_name(world_.rank()), entries, &hasher);
  for (const StatePiece& piece : pieces_) {
    piece.for_each_chunk([&](const Box& /*box*/, const Tensor& chunk) {
      if (is_given_up_) throw failure("the run has ended.");
      if (chunk.is_cpu()) return writer.append(chunk);
      const Tensor staged = staging_.view(chunk.scalar_type()).narrow(0, 0, chunk.numel()).view_as(chunk);
      piece.device->read_settled(staged, chunk);
      writer.append(staged);
    });
  }
  state_is_read.set_value();
  const std::int64_t bytes = writer.finish();
  if (world_.is_first()) {
    for (const ModelFiles* files : {&model_files_, &index_}) write_model_files(*files, folder / model_files_name);
    carried_digest_ = carried_.save(folder / model_files_name);
    withdraw_unless_held();
  }
  return {bytes, hasher.digest()};
}

void CheckpointWriter::commit(std::vector<FileDigest> shards) const {
  Manifest manifest = manifest_;
  manifest.shards = std::move(shards);
  for (const ModelFiles* files : {&model_files_, &index_}) {
    for (const auto& [name, contents] : *files)
      manifest.model_files[name] = {std::ssize(contents), Hasher().add_bytes(contents).digest()};
  }
  if (carried_digest_) manifest.model_files[carried_file_name] = *carried_digest_;
  write_manifest(unfinished_folder(parent_, step()), manifest);
  commit_checkpoint(parent_, step());
  prune_checkpoints(parent_, kept_);
}

}  // namespace keel
