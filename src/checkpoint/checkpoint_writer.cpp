#include "checkpoint/checkpoint_writer.h"

namespace keel {

CheckpointWriter::CheckpointWriter(fs::path parent, std::int64_t keep, const ModelFiles& model_files, Engine& engine,
                                   const World& world)
    : parent_(std::move(parent)), keep_(keep), model_files_(model_files), engine_(engine), world_(world) {}

void CheckpointWriter::start(const CheckpointLabel& label) {
  save_checkpoint(parent_, label, model_files_, engine_, world_);
  world_.together([&] {
    if (world_.is_first()) prune_checkpoints(parent_, keep_);
  });
}

void CheckpointWriter::release_state() {}

void CheckpointWriter::poll() {}

void CheckpointWriter::finish() {}

}  // namespace keel
