// Checkpoints of thousands of ranks, written by one process. Only the shards that a reader should need exist.
#include "checkpoint/shard_index.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <fstream>

#include "base/random.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/formats/safetensors.h"
#include "kernels/local_device.h"
#include "support/fixtures.h"
#include "support/runs.h"

namespace keel::testing {
namespace {

using ::testing::HasSubstr;

/// What this process has read from files so far.
std::int64_t bytes_read() {
  std::string label;
  std::int64_t bytes = 0;
  std::ifstream("/proc/self/io") >> label >> bytes;
  return bytes;
}

class ManyShards : public ::testing::Test {
 protected:
  /// Writes the manifest and the index.
  void describe(std::int64_t shards, std::int64_t copies) {
    cut = {.box = whole_box(spec.shape),
           .part_size = part_size_for(whole_box(spec.shape), shards),
           .shards = shards,
           .copies = copies};
    write_index(shard_index_heading() + shard_index_line(spec.name, false, cut));
    write_manifest(folder.path(), {.slots = {StatePiece::weights_slot},
                                   .shapes = {{spec.name, spec.shape}},
                                   .shards = std::vector<FileDigest>(shards * copies),
                                   .model_files = {{"config.json", {}}, {shard_index_name, {}}}});
  }

  void write_index(const std::string& text) const {
    write_model_files({{shard_index_name, text}}, folder.path() / model_files_name);
  }

  std::vector<StatePiece> pieces_of(const std::vector<Box>& boxes) const {
    std::vector<StatePiece> pieces;
    pieces.reserve(boxes.size());
    for (const Box& box : boxes)
      pieces.push_back({StatePiece::weights_slot, &spec, box, at::zeros(shape_of(box)), &device});
    return pieces;
  }

  std::vector<Box> boxes_of_rank(std::int64_t rank) const {
    return boxes_of(cut.box, cut.share(rank % cut.shards, rank / cut.shards));
  }

  void write_shard(std::int64_t rank) const {
    std::vector<StatePiece> pieces = pieces_of(boxes_of_rank(rank));
    sort_for_shard(pieces);
    std::vector<SafetensorsEntry> entries;
    entries.reserve(pieces.size());
    for (const StatePiece& piece : pieces) entries.push_back({shard_entry_name(piece), "F32", shape_of(piece.box)});
    SafetensorsWriter writer(folder.path() / shard_name(rank), entries);
    for (const StatePiece& piece : pieces) writer.append(box_in(values, piece.box).contiguous());
  }

  void expect_to_load(const std::vector<Box>& boxes) const {
    const Checkpoint checkpoint(folder.path());
    checkpoint.require_whole();
    const std::vector<StatePiece> pieces = pieces_of(boxes);
    checkpoint.fill(pieces);
    for (const StatePiece& piece : pieces) {
      EXPECT_TRUE(piece.tensor.equal(box_in(values, piece.box)));
      checkpoint.weights({spec.name}).read(spec.name, piece.box, piece.tensor.zero_());
      EXPECT_TRUE(piece.tensor.equal(box_in(values, piece.box)));
    }
  }

  ScratchFolder folder;
  RunFile run = loaded_run({"threads=1"});
  LocalDevice device{run, {}};
  ParameterSpec spec{.name = "w", .shape = {500, 1000}};
  Tensor values = at::arange(500'000, at::kFloat).view({500, 1000});
  Partition cut;
};

TEST_F(ManyShards, TheSameLayoutNeedsOnlyItsOwnShard) {
  for (const auto& [shards, copies] : {std::pair{16, 1}, {256, 1}, {4096, 1}, {1, 4096}, {8, 512}}) {
    describe(shards, copies);
    const std::int64_t rank = shards * copies / 3;
    write_shard(rank);
    expect_to_load(boxes_of_rank(rank));
    fs::remove(folder.path() / shard_name(rank));
  }
}

TEST_F(ManyShards, AnotherLayoutNeedsOnlyTheShardsWithItsBoxes) {
  describe(4096, 1);
  // A row spans about eight shards, of which these columns are in two or three.
  const Box wanted{{123, 127}, {500, 750}};
  std::vector<std::int64_t> written;
  for (std::int64_t rank = 0; rank < 4096; ++rank) {
    if (std::ranges::any_of(boxes_of_rank(rank), [&](const Box& box) { return volume(overlap(box, wanted)) > 0; }))
      write_shard(written.emplace_back(rank));
  }
  EXPECT_LE(written.size(), 12);
  expect_to_load({wanted});
  fs::remove(folder.path() / shard_name(written.back()));
  EXPECT_THAT(error_of([&] { expect_to_load({wanted}); }), HasSubstr(shard_name(written.back()) + " is missing"));
}

TEST_F(ManyShards, ARankReadsNoMoreOfALongerManifest) {
  for (const std::int64_t shards : {16, 256, 4096}) {
    describe(shards, 1);
    Manifest manifest = read_verified_manifest(folder.path());
    for (std::int64_t rank = 0; rank < shards; ++rank) manifest.shards[rank] = {rank * rank, std::string(32, 'a')};
    write_manifest(folder.path(), manifest);
    const std::int64_t rank = shards - 1;
    const std::int64_t before = bytes_read();
    const Manifest own = read_manifest_outline(folder.path(), ShardTurn{rank, shards});
    EXPECT_LT(bytes_read() - before, 1500);
    ASSERT_EQ(std::ssize(own.shards), shards);
    EXPECT_EQ(own.shards[rank].bytes, rank * rank);
    EXPECT_EQ(own.shapes, manifest.shapes);
  }
}

TEST_F(ManyShards, AShardThatIsKeptOpenIsNotOpenedAgain) {
  describe(16, 1);
  for (int rank = 0; rank < 16; ++rank) write_shard(rank);
  const Checkpoint checkpoint = Checkpoint(folder.path()).keeping_shards_open();
  const Tensor read = at::zeros(spec.shape);
  checkpoint.weights({spec.name}).read(spec.name, cut.box, read);
  for (int rank = 0; rank < 16; ++rank) fs::remove(folder.path() / shard_name(rank));
  checkpoint.weights({spec.name}).read(spec.name, cut.box, read.zero_());
  EXPECT_TRUE(read.equal(values));
}

TEST_F(ManyShards, AnIndexThatIsWrongIsDamage) {
  describe(4, 1);
  for (int rank = 0; rank < 4; ++rank) write_shard(rank);
  expect_to_load({cut.box});
  const auto complaint_with = [&](const std::string& index) {
    write_index(index);
    return error_of([&] { expect_to_load({{{0, 10}, {0, 1000}}, {{125, 126}, {0, 1000}}}); });
  };
  const auto complaint_at = [&](const Partition& wrong) {
    return complaint_with(shard_index_heading() + shard_index_line(spec.name, false, wrong));
  };
  EXPECT_THAT(complaint_with(shard_index_heading()), HasSubstr("do not add up to `weight/w`"));
  EXPECT_THAT(complaint_at({cut.box, cut.part_size + 1000, 4}), HasSubstr("do not add up to `weight/w`"));
  for (const Partition& wrong : std::vector<Partition>{{cut.box, cut.part_size, 5},
                                                       {cut.box, cut.part_size - 1, 4},
                                                       {cut.box, cut.part_size, 4, 0},
                                                       {cut.box, cut.part_size, 4, 1, 1},
                                                       {whole_box({501, 1000}), 501'000}})
    EXPECT_THAT(complaint_at(wrong), HasSubstr("does not match the manifest"));
  EXPECT_THAT(complaint_with(""), HasSubstr("does not match the manifest"));
  EXPECT_THAT(complaint_with("{\"version\": 3}\n"), HasSubstr("newer keel"));
}

TEST(SortedHeader, IsSearchedWithoutBeingRead) {
  const ScratchFolder folder;
  std::vector<SafetensorsEntry> entries;
  std::map<std::string, std::size_t> counts{{"a@", 0}, {"weight/t@", 0}, {"z@", 0}};
  for (int tensor = 0; tensor < 3000; ++tensor) {
    // Some names are longer than what one step of the search reads, and some need escapes.
    const std::string name = fmt::format("weight/t{}{}{}@", tensor, tensor % 7 == 0 ? "\"" : "",
                                         std::string(tensor % 500 == 1 ? 3000 : 0, 'x'));
    counts[name] = tensor == 5 ? 100 : subkey(1, tensor) % 4;
    for (std::size_t box = 0; box < counts[name]; ++box) entries.push_back({name + std::to_string(box), "F32", {0}});
  }
  std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) { return safetensors_sort_key(entry.name); });
  SafetensorsWriter(folder.path() / "file", entries).finish();
  const File file = File::open(folder.path() / "file");
  const std::int64_t before = bytes_read();
  for (const auto& [prefix, count] : counts) {
    const std::vector<SafetensorsEntry> found = search_safetensors_header(file, prefix);
    ASSERT_EQ(found.size(), count) << prefix;
    for (const SafetensorsEntry& entry : found) EXPECT_TRUE(entry.name.starts_with(prefix));
  }
  EXPECT_LT((bytes_read() - before) / std::ssize(counts), file.size() / 20);
}

}  // namespace
}  // namespace keel::testing
