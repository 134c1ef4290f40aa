#include "config/settings.h"

#include <fmt/format.h>

namespace keel {

std::vector<Setting> settings_of(RunConfig& config) {
  constexpr std::int64_t million = 1'000'000;
  constexpr std::int64_t billion = 1'000'000'000;
  constexpr auto fixed = OnResume::fixed;
  constexpr auto free = OnResume::free;
  auto& [model, data, train, optimizer, schedule, parallel, memory, eval, checkpoint, output, device, kernels,
         threads] = config;
  std::vector<Setting> all;
  const auto add = [&all](const char* key, Field field, OnResume on_resume, const char* help) {
    all.push_back({key, std::move(field), on_resume, help});
  };

  // Paths are free because a resumed run compares what the files hold, not where they are.
  add("model.path", field(model.path), free, "A Hugging Face folder or hub id. Required.");
  add("model.revision", field(model.revision), free, "The branch, tag or commit of a hub id.");
  add("model.init", choice(model.init, {"pretrained", "random"}), fixed, "`random` needs only `config.json`.");
  add("model.tokenizer", field(model.tokenizer), free, "A folder, file or hub id, if not the model's own.");
  add("model.dropout", field(model.dropout, below_one), fixed, "Replaces every dropout rate in `config.json`.");

  add("data.train", field(data.train), free, "The training file. Required.");
  add("data.eval", field(data.eval), free, "A held-out file.");
  add("data.seq_length", field(data.seq_length, 2, billion), fixed,
      "The most tokens in a sample. By default the model's context length, up to 2,048.");
  add("data.shuffle", field(data.shuffle), fixed, "A new order every epoch.");
  add("data.pack", field(data.pack), free, "Join records and cut full samples. By default, only for plain texts.");
  add("data.isolate_documents", field(data.isolate_documents), fixed,
      "Documents in one packed sample do not attend to each other.");
  add("data.unusable", choice(data.unusable, {"skip", "refuse", "keep"}), free,
      "What becomes of a record with an empty answer or no labelled token.");
  add("data.cache_dir", field(data.cache_dir), free, "The token cache. By default `~/.cache/keel/tokens`.");

  add("train.steps", field(train.steps, 1, billion), free,
      "The number of updates. With no `epochs` either, one epoch.");
  add("train.epochs", field(train.epochs, Bounds{.most = 1e6, .excludes_least = true}), free,
      "Passes over the data, instead of `steps`.");
  add("train.global_batch", field(train.global_batch, 1, 100 * million), fixed,
      "Samples in an update, over all ranks.");
  add("train.micro_batch", field(train.micro_batch, 1, million), free,
      "A micro-batch holds at most this times `seq_length` tokens.");
  add("train.precision", choice(train.precision, {"fp32", "bf16", "fp16"}), free,
      "Of weights and activations. Master weights, gradients and moments are always fp32.");
  add("train.seed", field(train.seed, 0, std::numeric_limits<std::int64_t>::max()), fixed,
      "For random weights, the order of samples, and dropout.");
  add("train.stop_after", field(train.stop_after, 1, billion), free, "Save and exit after this update.");

  add("optimizer.name", choice(optimizer.name, {"adamw", "sgd"}), fixed, "With the arithmetic of `torch.optim`.");
  add("optimizer.lr", field(optimizer.lr, Bounds{}), fixed, "The peak learning rate.");
  add("optimizer.betas", field(optimizer.betas, below_one), fixed, "AdamW's decay rates.");
  add("optimizer.eps", field(optimizer.eps, positive), fixed, "AdamW's epsilon.");
  add("optimizer.momentum", field(optimizer.momentum, below_one), fixed, "SGD's momentum.");
  add("optimizer.weight_decay", field(optimizer.weight_decay, Bounds{}), fixed, "Skips one-dimensional parameters.");
  add("optimizer.clip", field(optimizer.clip, Bounds{}), fixed, "The largest gradient norm; 0 turns clipping off.");

  add("schedule.kind", choice(schedule.kind, {"constant", "linear", "cosine", "inverse_sqrt"}), fixed,
      "How the rate falls after the warm-up.");
  add("schedule.warmup", field(schedule.warmup, 0, billion), fixed, "Updates over which the rate rises from 0.");
  add("schedule.min_lr", field(schedule.min_lr, Bounds{}), fixed, "The rate at which the decay ends.");

  add("parallel.tensor", field(parallel.tensor, 1, million), free, "Ranks that split each layer.");
  add("parallel.sequence", field(parallel.sequence), free, "Tensor ranks also split the tokens between layers.");
  add("parallel.pipeline", field(parallel.pipeline, 1, million), free, "Ranks that split the list of layers.");
  add("parallel.interleave", field(parallel.interleave, 1, million), free, "Stages on each pipeline rank.");
  add("parallel.context", field(parallel.context, 1, million), free, "Ranks that split each sample.");
  add("parallel.expert", field(parallel.expert, 1, million), free,
      "Ranks that split the experts. Only 1 is supported.");
  add("parallel.zero", field(parallel.zero, 0, 3), free,
      "Shard optimizer state (1), gradients too (2), weights too (3).");
  add("parallel.shard_within", field(parallel.shard_within), free,
      "The ranks that ZeRO shards over. Such groups hold copies of one another.");
  add("parallel.overlap", field(parallel.overlap), free,
      "Gather and reduce while computing, for one more block of memory.");
  add("parallel.timeout", field(parallel.timeout, positive), free,
      "Seconds. Accepted, with a warning that it is not enforced.");

  add("memory.recompute", choice(memory.recompute, {"none", "selective", "full"}), free,
      "`selective` redoes norms and activation functions in the backward pass; `full` redoes whole layers.");
  add("memory.recompute_layers", field(memory.recompute_layers, 0, million), free,
      "Recompute only this many leading layers of each stage.");
  add("memory.offload", choice(memory.offload, {"none", "optimizer", "all"}), free,
      "Keep optimizer state, or weights too, in host memory.");
  add("memory.offload_dir", field(memory.offload_dir), free, "Offload to a file in this folder instead.");
  add("memory.limit", field(memory.limit), free, "The most tensor memory that a CPU rank may take.");

  add("eval.every", field(eval.every, 0, billion), free,
      "Updates between evaluations. There is always one at the end.");
  add("checkpoint.every", field(checkpoint.every, 0, billion), free,
      "Updates between checkpoints. There is always one at the end.");
  add("checkpoint.keep", field(checkpoint.keep, 0, billion), free, "How many of the newest to keep; 0 keeps all.");
  add("output.dir", field(output.dir), free, "The output folder.");
  add("device", field(device), free, "`auto`, `cpu` or `cuda`.");
  add("kernels", choice(kernels, {"auto", "portable", "cpu"}), free, "The kernel back end.");
  add("threads", field(threads, 1, 4096), free, "For each rank. By default the machine's cores are shared out.");
  return all;
}

std::string to_yaml(RunConfig config) {
  std::string yaml;
  std::string current_section;
  for (const Setting& setting : settings_of(config)) {
    const std::size_t dot = setting.key.find('.');
    if (dot == std::string::npos) {
      yaml += fmt::format("{}: {}\n", setting.key, setting.field.show());
      continue;
    }
    if (!setting.key.starts_with(current_section + ".")) {
      current_section = setting.key.substr(0, dot);
      yaml += current_section + ":\n";
    }
    yaml += fmt::format("  {}: {}\n", setting.key.substr(dot + 1), setting.field.show());
  }
  return yaml;
}

std::map<std::string, std::string> fixed_settings(RunConfig config) {
  std::map<std::string, std::string> values;
  for (const Setting& setting : settings_of(config)) {
    if (setting.on_resume == OnResume::fixed) values[setting.key] = setting.field.show();
  }
  return values;
}

std::string settings_reference() {
  RunConfig defaults;
  std::string table = "| Key | Value | Default | Fixed | Meaning |\n|---|---|---|---|---|\n";
  for (const Setting& setting : settings_of(defaults)) {
    const std::string value = setting.field.show();
    table += fmt::format("| `{}` | {} | {} | {} | {} |\n", setting.key, setting.field.expects,
                         value == "null" || value == "\"\"" ? "" : "`" + value + "`",
                         setting.on_resume == OnResume::fixed ? "yes" : "", setting.help);
  }
  return table;
}

}  // namespace keel
