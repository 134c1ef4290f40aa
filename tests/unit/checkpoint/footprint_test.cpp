// What loading, verifying, saving and exporting really take, against what the planner is told.
#include "checkpoint/footprint.h"

#include <ATen/ops/zeros.h>
#include <malloc.h>

#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/checkpoint_writer.h"
#include "checkpoint/export/model_export.h"
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/non_finite_weights.h"
#include "checkpoint/shard_index.h"
#include "checkpoint/verification.h"
#include "checkpoint/weights/pretrained.h"
#include "kernels/local_device.h"
#include "support/fixtures.h"

namespace {

// The allocation functions can reach nothing else.
std::atomic<std::int64_t> heap_bytes = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)
std::atomic<std::int64_t> heap_peak = 0;   // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

std::int64_t size_with_header(void* block) { return static_cast<std::int64_t>(::malloc_usable_size(block)) + 8; }

}  // namespace

void* operator new(std::size_t size) {
  void* block = std::malloc(size);
  if (block == nullptr) throw std::bad_alloc();
  heap_peak = std::max(heap_peak.load(), heap_bytes += size_with_header(block));
  return block;
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return operator new(size); }
void operator delete(void* block) noexcept {
  if (block != nullptr) heap_bytes -= size_with_header(block);
  std::free(block);
}
void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }
#include "optim/choice.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

struct Taken {
  std::int64_t tensors = 0;
  std::int64_t heap = 0;
};

Taken taken_by(const std::function<void()>& work) {
  // LibTorch sets some things up at their first use.
  work();
  const MemoryPool pool;
  const std::int64_t before = heap_peak = heap_bytes.load();
  work();
  return {pool.usage().peak_live, heap_peak - before};
}

void expect_tight(std::int64_t taken, std::int64_t bound, double least_share) {
  EXPECT_LE(taken, bound);
  EXPECT_GE(static_cast<double>(taken), least_share * static_cast<double>(bound));
}

/// Many small tensors, and an embedding of more than a chunk.
class Footprint : public ::testing::Test {
 protected:
  Model make_model() const { return build_model(built_in_architecture(HfConfig::read(config)), {}, 0); }
  FileFootprint bound(const FileUse& use) const { return file_footprint(engine.model().shapes, use); }
  fs::path saved() const { return checkpoint_folder(folder.path(), 0); }

  void save() {
    const CarriedTensors carried;
    CheckpointWriter writer(folder.path(), files, carried, engine, world);
    writer.start({});
    writer.finish();
  }

  void export_as(Precision precision) {
    export_model(open_checkpoint(saved(), world), folder.path() / "model", {precision}, world, reporter);
  }

  /// Weights alone, as that many ranks would write them.
  void save_in_shards(std::int64_t ranks) const {
    Manifest manifest{.slots = {StatePiece::weights_slot}, .shapes = engine.model().shapes};
    write_model_files(files, saved() / model_files_name);
    manifest.model_files["config.json"] = {};
    manifest.model_files[shard_index_name] = {};
    manifest.shards.resize(ranks);
    std::string index = shard_index_heading();
    std::vector<std::vector<StatePiece>> shards(ranks);
    for (const StatePiece& whole : engine.state().owned_pieces()) {
      if (whole.slot != StatePiece::weights_slot) continue;
      const Partition cut{whole.box, part_size_for(whole.box, ranks), ranks};
      index += shard_index_line(whole.spec->name, false, cut);
      for (std::int64_t rank = 0; rank < ranks; ++rank) {
        for (const Box& box : boxes_of(cut.box, cut.part(rank))) shards[rank].push_back({whole.slot, whole.spec, box});
      }
    }
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      sort_for_shard(shards[rank]);
      std::vector<SafetensorsEntry> entries;
      for (const StatePiece& piece : shards[rank])
        entries.push_back({shard_entry_name(piece), "F32", shape_of(piece.box)});
      SafetensorsWriter writer(saved() / shard_name(rank), entries);
      for (const SafetensorsEntry& entry : entries) writer.append(at::zeros(entry.shape));
    }
    write_model_files({{shard_index_name, index}}, saved() / model_files_name);
    write_manifest(saved(), manifest);
  }

  ScratchFolder folder;
  fs::path config = folder.write("config.json", R"({"model_type": "llama", "vocab_size": 40000, "hidden_size": 32,
      "intermediate_size": 32, "num_hidden_layers": 40, "num_attention_heads": 2, "tie_word_embeddings": true})");
  ModelFiles files{{"config.json", read_file(config)}, {"tokenizer.json", std::string(8 << 20, ' ')}};
  RunFile run = loaded_run({"threads=1"});
  LocalDevice device{run, {}};
  World world{{}, at::kCPU};
  Engine engine{make_model(), run.config, {}, world, device, make_optimizer(run.config.optimizer, *run.registry), 16};
  RecordingReporter reporter;
};

TEST_F(Footprint, ASaveLeavesNothingInAFolderThatIsNoLongerTheRuns) {
  // Before the shard is written, and after.
  for (int checks_passed : {0, 1}) {
    const CarriedTensors carried;
    CheckpointWriter writer(folder.path(), files, carried, engine, world, [&checks_passed] {
      if (checks_passed-- == 0) throw failure("it was emptied.");
    });
    const auto try_to_save = [&] {
      writer.start({});
      writer.finish();
    };
    EXPECT_THAT(error_of(try_to_save, ExitStatus::failed), ::testing::HasSubstr("it was emptied"));
    EXPECT_FALSE(fs::exists(saved()) || fs::exists(unfinished_folder(folder.path(), 0)));
  }
}

TEST_F(Footprint, SavingTakesNoTensor) {
  const Taken taken = taken_by([&] { save(); });
  EXPECT_EQ(taken.tensors, 0);
  EXPECT_EQ(bound({.slots = 3}).saving, 0);
  expect_tight(taken.heap, bound({.slots = 3}).bookkeeping, 0.5);
  expect_tight(bound({.slots = 3}).checkpoint_on_disk, File::open(saved() / shard_name(0)).size(), 0.99);
}

TEST_F(Footprint, VerifyingAndLoading) {
  save();
  const Taken taken = taken_by([&] {
    open_checkpoint(saved(), world).load_into(engine.state());
    warn_of_non_finite_weights(engine.state(), world, reporter);
  });
  expect_tight(taken.tensors, bound({.slots = 3}).loading, 0.99);
  expect_tight(taken.heap, bound({.slots = 3}).bookkeeping, 0.5);
}

TEST_F(Footprint, StartingAtRandom) {
  const Taken taken = taken_by([&] { initialise_randomly(engine.state(), 0, 1); });
  expect_tight(taken.tensors, bound({}).loading, 0.99);
  expect_tight(taken.heap, bound({.slots = 3, .starts_at_random = true}).bookkeeping, 0.5);
}

TEST_F(Footprint, LoadingFp64) {
  for (const Shape& shape : {Shape{7, 1000}, Shape{40000, 33}, Shape{5000}}) {
    const Tensor values = at::zeros(shape, at::kDouble).normal_();
    SafetensorsWriter writer(folder.path() / "wide", {{"w", "F64", shape}});
    writer.append(values);
    writer.finish();
    const StoredBox stored{std::make_shared<const fs::path>(folder.path() / "wide"),
                           read_safetensors_header(folder.path() / "wide").front().offset, at::kDouble,
                           whole_box(shape)};
    const Tensor loaded = at::zeros(shape);
    const Taken taken = taken_by([&] { stored.read_overlap(stored.box, loaded); });
    expect_tight(taken.tensors, file_footprint({{"w", shape}}, {}).loading, 0.99);
    EXPECT_TRUE(loaded.equal(values.to(at::kFloat)));
  }
}

TEST_F(Footprint, Exporting) {
  save();
  for (const Precision precision : {Precision::fp32, Precision::bf16}) {
    const Taken taken = taken_by([&] { export_as(precision); });
    expect_tight(taken.tensors, bound({.slots = 3}).exporting, 0.99);
    EXPECT_LE(taken.heap, bound({.slots = 3}).bookkeeping);
  }
}

TEST_F(Footprint, ExportingManyShards) {
  const auto heap_for = [&](std::int64_t ranks) {
    save_in_shards(ranks);
    const Checkpoint checkpoint(saved());
    return taken_by([&] { export_model(checkpoint, folder.path() / "model", {}, world, reporter); }).heap;
  };
  const std::int64_t few = heap_for(16);
  const std::int64_t many = heap_for(24);
  EXPECT_LE(many, bound({.ranks = 24}).bookkeeping);
  // A further shard is one open file, whatever the tensors in it.
  EXPECT_LT(many - few, (24 - 16) * 1024);
}

}  // namespace
}  // namespace keel::testing
