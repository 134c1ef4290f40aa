#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

// Every setting of a run, with its default. Keys, limits and help texts are in settings.cpp.
namespace keel {

enum class Init { pretrained, random };
enum class Unusable { skip, refuse, keep };
enum class Precision { fp32, bf16, fp16 };
enum class OptimizerName { adamw, sgd };
enum class ScheduleKind { constant, linear, cosine, inverse_sqrt };
enum class Recompute { none, selective, full };
enum class Offload { none, optimizer, all };
enum class KernelChoice { automatic, portable, cpu };

struct ByteCount {
  std::int64_t bytes = 0;
};

/// The ranks over which ZeRO shards. Groups of them hold copies of one another.
struct ShardScope {
  enum class Kind { all, node, ranks };
  Kind kind = Kind::all;
  std::int64_t ranks = 0;
};

struct ModelConfig {
  std::string path;
  std::string revision = "main";
  Init init = Init::pretrained;
  std::optional<std::string> tokenizer;
  std::optional<double> dropout;
};

struct DataConfig {
  std::string train;
  std::optional<std::string> eval;
  std::optional<std::int64_t> seq_length;
  bool shuffle = true;
  std::optional<bool> pack;
  bool isolate_documents = false;
  Unusable unusable = Unusable::skip;
  std::optional<std::string> cache_dir;
};

struct TrainConfig {
  std::optional<std::int64_t> steps;
  std::optional<double> epochs;
  std::int64_t global_batch = 8;
  std::int64_t micro_batch = 1;
  Precision precision = Precision::fp32;
  std::int64_t seed = 1234;
  std::optional<std::int64_t> stop_after;
};

struct OptimizerConfig {
  OptimizerName name = OptimizerName::adamw;
  double lr = 1e-4;
  std::array<double, 2> betas{0.9, 0.95};
  double eps = 1e-8;
  double momentum = 0;
  double weight_decay = 0;
  double clip = 1;
};

struct ScheduleConfig {
  ScheduleKind kind = ScheduleKind::constant;
  std::int64_t warmup = 0;
  double min_lr = 0;
};

struct ParallelConfig {
  std::int64_t tensor = 1;
  bool sequence = false;
  std::int64_t pipeline = 1;
  std::int64_t interleave = 1;
  std::int64_t context = 1;
  std::int64_t expert = 1;
  std::int64_t zero = 0;
  ShardScope shard_within;
  bool overlap = true;
  double timeout = 60;
};

struct MemoryConfig {
  Recompute recompute = Recompute::none;
  std::optional<std::int64_t> recompute_layers;
  Offload offload = Offload::none;
  std::optional<std::string> offload_dir;
  std::optional<ByteCount> limit;
};

struct EvalConfig {
  std::int64_t every = 0;
};

struct CheckpointConfig {
  std::int64_t every = 500;
  std::int64_t keep = 3;
};

struct OutputConfig {
  std::string dir = "runs/default";
};

struct RunConfig {
  ModelConfig model;
  DataConfig data;
  TrainConfig train;
  OptimizerConfig optimizer;
  ScheduleConfig schedule;
  ParallelConfig parallel;
  MemoryConfig memory;
  EvalConfig eval;
  CheckpointConfig checkpoint;
  OutputConfig output;
  std::string device = "auto";
  KernelChoice kernels = KernelChoice::automatic;
  std::optional<std::int64_t> threads;
};

}  // namespace keel
