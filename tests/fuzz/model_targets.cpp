// A model's config.json, safetensors headers and checkpoints.
#include "checkpoint/formats/safetensors.h"
#include "checkpoint/manifest.h"
#include "checkpoint/shard_index.h"
#include "data/place.h"
#include "nn/architecture/architecture.h"
#include "support/runs.h"
#include "target.h"

namespace keel::fuzz {
namespace {

Inputs model_seeds(const fs::path& /*folder*/) {
  const auto of_family = [](const char* type, const char* more) {
    return fmt::format(R"({{"model_type": "{}", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 24,
"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64,
{}}})",
                       type, more);
  };
  return {
      project_file("examples/quickstart/model/config.json"),
      R"({"model_type": "gpt2", "vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 4, "n_positions": 64,
"n_inner": null, "activation_function": "gelu_new", "resid_pdrop": 0.1, "eos_token_id": [1, 2]})",
      of_family("llama", R"("rope_theta": 5e5, "pad_token_id": -1, "rope_scaling": {"rope_type": "llama3", "factor": 8,
"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 32})"),
      of_family("mistral",
                R"("sliding_window": 8, "head_dim": 8, "rope_parameters": {"rope_type": "linear", "factor": 2})"),
      of_family("qwen2",
                R"("use_sliding_window": true, "max_window_layers": 1, "rope_scaling": {"type": "yarn", "factor": 4})"),
      of_family("transformer_xl", R"("mem_length": 8, "hidden_dropout": 0.1)"),
      of_family("qwen3", R"("head_dim": 8, "layer_types": ["full_attention", "full_attention"], "rms_norm_eps": 1e-6)"),
      of_family("qwen3_5_moe_text", R"("head_dim": 16, "layer_types": ["linear_attention", "full_attention"],
"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 12,
"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8)"),
      of_family("gemma4_text", R"("head_dim": 8, "global_head_dim": 16, "sliding_window": 7, "num_kv_shared_layers": 1,
"layer_types": ["full_attention", "full_attention"], "vocab_size_per_layer_input": 50, "hidden_size_per_layer_input": 6)"),
      of_family("phi3", R"("original_max_position_embeddings": 20, "pad_token_id": 3,
"rope_parameters": {"rope_type": "longrope", "short_factor": [1, 1.5], "long_factor": [2, 5]})"),
      of_family("deepseek_v3", R"("n_routed_experts": 8, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3,
"moe_intermediate_size": 8, "n_shared_experts": 2, "first_k_dense_replace": 1, "q_lora_rank": 14, "kv_lora_rank": 10,
"qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 10, "num_key_value_heads": 4)"),
      of_family("gpt_oss", R"("head_dim": 8, "sliding_window": 7, "num_local_experts": 4, "num_experts_per_tok": 2)")};
}

void run_model_config(std::string_view input, const fs::path& folder) {
  const HfConfig config = HfConfig::read(write_input(folder / "config.json", input));
  const Architecture architecture = built_in_architecture(config);
  config.ids("eos_token_id");
  require(!config.fingerprint().empty() && architecture.heads % architecture.kv_heads == 0);
  if (architecture.layers <= 16) require(count_parameters(build_model(architecture, {}, 0)) > 0);
}

std::string safetensors_file(std::string_view header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length).append(header).append(256, '\0');
}

Inputs safetensors_seeds(const fs::path& /*folder*/) {
  const std::string header = R"({"__metadata__": {"format": "pt"},
"a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
"b": {"dtype": "BF16", "shape": [], "data_offsets": [24, 26]},
"c": {"dtype": "F64", "shape": [0, 7], "data_offsets": [26, 26]},
"d": {"dtype": "I64", "shape": [2], "data_offsets": [26, 42]}})";
  return {header, safetensors_file(header)};
}

/// A whole file, or a bare header, which is given its length.
void run_safetensors(std::string_view input, const fs::path& folder) {
  const std::string file = input.starts_with("{\"") ? safetensors_file(input) : std::string(input);
  for (const SafetensorsEntry& entry : read_safetensors_header(write_input(folder / "model.safetensors", file))) {
    const auto dtype = dtype_from_safetensors(entry.dtype);
    if (!dtype) continue;
    const std::int64_t bytes = volume(whole_box(entry.shape)) * static_cast<std::int64_t>(c10::elementSize(*dtype));
    require(entry.offset >= 8 && bytes >= 0 && entry.offset + bytes <= std::ssize(file));
  }
}

std::string text_of(const Manifest& manifest, const fs::path& folder) {
  write_manifest(folder, manifest);
  return read_file(folder / manifest_name);
}

Inputs manifest_seeds(const fs::path& folder) {
  const FileDigest digest{1024, "0123456789abcdef0123456789abcdef"};
  Manifest manifest{.label = {.position = {.step = 12, .applied_updates = 11, .non_finite_in_a_row = 1},
                              .identity = {{"train.seed", "1234"}, {"training samples", "digest"}},
                              .precision = Precision::fp16},
                    .slots = {"weight", "exp_avg"},
                    .shapes = {{"model.embed_tokens.weight", {50, 16}}, {"model.norm.weight", {16}}},
                    .shards = {digest, digest},
                    .model_files = {{"config.json", digest}, {"tokenizer.json", digest}}};
  manifest.label.position.guards = {{"scale", 1024}, {"norm", std::numeric_limits<double>::infinity()}};
  return {text_of(manifest, folder)};
}

void run_manifest(std::string_view input, const fs::path& folder) {
  write_input(folder / manifest_name, input);
  const Manifest manifest = read_manifest(folder);
  const bool is_sealed = complaint_of([&] { read_verified_manifest(folder); }).empty();
  const RunPosition& position = manifest.label.position;
  require(position.applied_updates >= 0 && position.applied_updates <= position.step);
  for (const auto& [name, shape] : manifest.shapes) require(!shape.empty() && volume(whole_box(shape)) >= 0);
  for (const auto& [name, file] : manifest.model_files)
    require(fs::path(name).is_relative() && std::ranges::count(fs::path(name), "..") == 0 && file.bytes >= 0);

  const std::string digest = Hasher().add_bytes(input.substr(input.find('\n') + 1)).digest();
  require(is_sealed == input.starts_with(fmt::format("{{\"xxh128\": \"{}\",\n", digest)));

  // Whatever it reads it can write and read again.
  const std::string written = text_of(manifest, folder);
  require(complaint_of([&] { require(text_of(read_verified_manifest(folder), folder) == written); }).empty());
}

Inputs shard_index_seeds(const fs::path& /*folder*/) {
  return {shard_index_heading() + shard_index_line("w", false, {{{0, 50}, {8, 16}}, 176, 3, 2, 1, 2, 100, 20}) +
          shard_index_line("rows/w", true, {{{0, 50}}, 50})};
}

void run_shard_index(std::string_view input, const fs::path& folder) {
  const Manifest manifest{
      .shapes = {{"w", {50, 16}}}, .shards = std::vector<FileDigest>(12), .extras = {{"rows/w", {50}}}};
  make_folder(folder / model_files_name);
  write_input(folder / model_files_name / shard_index_name, input);
  read_shard_index(folder, manifest, [&](const std::string& name, bool is_extra, const Partition& partition) {
    const Box whole = whole_box((is_extra ? manifest.extras : manifest.shapes).at(name));
    require(overlap(whole, partition.box) == partition.box);
    for (const std::int64_t rank : partition.ranks_with(whole))
      require(rank >= 0 && rank < std::ssize(manifest.shards) && partition.rank_has_any(rank, whole));
  });
}

}  // namespace

std::vector<Target> model_targets() {
  return {{"model_config", model_seeds, run_model_config},
          {"safetensors", safetensors_seeds, run_safetensors},
          {"manifest", manifest_seeds, run_manifest},
          {"shard_index", shard_index_seeds, run_shard_index}};
}

}  // namespace keel::fuzz
