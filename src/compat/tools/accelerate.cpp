#include <algorithm>

#include "base/text.h"
#include "compat/tools.h"

namespace keel {
namespace {

constexpr const char* accelerate_name = "Accelerate's config";

void read_machines(Section& file) {
  Draft& draft = file.draft();
  if (const auto count = file.take("num_processes"); count && count->integer(-1) > 0)
    draft.set("launch.ranks", count->node, *count);
  if (const auto machines = file.take("num_machines"); machines && machines->integer(1) > 1) {
    draft.set("launch.machines", machines->node, *machines);
    file.copy("machine_rank", "launch.machine_rank");
    file.copy("main_process_ip", "launch.master_addr");
    file.copy("main_process_port", "launch.master_port");
  }
  file.harmless("machine_rank main_process_ip main_process_port");
  if (const auto ids = file.take("gpu_ids"); ids && ids->node.text != "all") {
    std::string list = join(ids->items(), ",");
    std::erase_if(list, [](char letter) { return letter == '[' || letter == ']'; });
    draft.set("launch.include", "localhost:" + list, *ids);
  }
  file.copy("max_restarts", "launch.max_restarts");
  if (const auto cpu = file.take_if_true("use_cpu")) draft.set("device", "cpu", *cpu);
}

void read_accelerate_precision(Section& file) {
  Draft& draft = file.draft();
  import_scaler_defaults(file, LossScalerOf::pytorch);
  if (const auto half = file.take_if_true("fp16")) draft.set("train.precision", "fp16", *half);
  const std::optional<Value> mixed = file.take("mixed_precision");
  // The default is `no`, which is saved back as `false`. A training script may still ask for more.
  if (!mixed || mixed->is_off()) {
    const std::string origin = mixed ? mixed->origin() : default_origin + file.file();
    return draft.after_overrides([origin](RunFile& run) {
      if (!run.is_given("train.precision")) run.assign("train.precision", Node::scalar("fp32"), origin);
    });
  }
  if (mixed->word() == "fp8") {
    Section recipe = file.section("fp8_config");
    import_accelerate_fp8(file, *mixed, recipe.take("backend"));
    recipe.harmless("enable_fsdp_float8_all_gather pad_inner_dim");
    return recipe.finish(accelerate_name);
  }
  if (!is_among(mixed->word(), "fp16 bf16"))
    throw mixed->refuse("keel has only no, bf16, fp16 and fp8. Choose one of those.");
  draft.set("train.precision", mixed->word(), *mixed);
}

void read_deepspeed(Section block, bool has_mixed_precision) {
  Draft& draft = block.draft();
  const std::string inline_keys =
      "zero_stage gradient_accumulation_steps gradient_clipping offload_* zero3_save_16bit_model";
  if (const auto reference = block.take("deepspeed_config_file"); reference && !reference->is_off()) {
    if (block.has(inline_keys) || has_mixed_precision) {
      throw reference->refuse(
          "Accelerate then forbids mixed_precision, zero_stage and the other settings that belong in that file. Remove "
          "them.");
    }
    import_deepspeed_reference(*reference, block);
  } else {
    block.copy("zero_stage", "parallel.zero", "2");
    block.copy("gradient_accumulation_steps", "train.accumulation");
    if (const auto clip = block.take("gradient_clipping"); clip && clip->word() != "none")
      draft.set("optimizer.clip", clip->node, *clip);
    import_offload_devices(block);
  }
  block.copy("deepspeed_hostfile", "launch.hostfile");
  block.copy("deepspeed_inclusion_filter", "launch.include");
  block.copy("deepspeed_exclusion_filter", "launch.exclude");
  block.harmless("deepspeed_multinode_launcher");
  block.harmless("zero3_init_flag zero3_save_16bit_model deepspeed_moe_layer_cls_names");
  block.finish(accelerate_name);
}

void read_fsdp(Section block) {
  Draft& draft = block.draft();
  block.remove_prefix("fsdp_");
  const std::optional<Value> version = block.take("version");
  const bool prefers_reshard =
      block.has("reshard_after_forward") && ((version && version->integer() == 2) || !block.has("sharding_strategy"));
  if (const auto strategy = block.take(prefers_reshard ? "reshard_after_forward" : "sharding_strategy"))
    import_fsdp_strategy(*strategy, draft);
  block.harmless("reshard_after_forward sharding_strategy");
  draft.set_default("parallel.zero", "3", block.file());
  if (const auto offload = block.take_if_true("offload_params")) draft.set("memory.offload", "all", *offload);
  if (const auto recompute = block.take_if_true("activation_checkpointing"))
    draft.set("memory.recompute", "full", *recompute);
  block.harmless(
      "auto_wrap_policy transformer_layer_cls_to_wrap min_num_params backward_prefetch* forward_prefetch "
      "state_dict_type cpu_ram_efficient_loading "
      "sync_module_states use_orig_params limit_all_gathers");
  block.finish(accelerate_name);
}

void read_parallelism(Section block) {
  block.remove_prefix("parallelism_config_");
  block.copy("tp_size", "parallel.tensor");
  for (const char* name : {"cp_size", "sp_size"}) {
    if (const auto size = block.take(name); size && size->integer() > 1)
      block.draft().set("parallel.context", size->node, *size);
  }
  if (const auto copies = block.take("dp_replicate_size"); copies && copies->integer() > 1)
    block.copy("dp_shard_size", "parallel.shard_within");
  block.harmless("dp_shard_size");
  block.harmless("cp_* sp_*");
  block.finish(accelerate_name);
}

}  // namespace

void import_accelerate(Section& file) {
  Draft& draft = file.draft();
  const std::optional<Value> type = file.take("distributed_type");
  const std::string framework = !type || type->is_off() ? "no" : type->word();
  if (!is_among(framework, "no multi_* deepspeed fsdp megatron_lm"))
    throw type->refuse("keel runs only NO, MULTI_*, DEEPSPEED, FSDP and MEGATRON_LM files. Choose one of those.");
  draft.framework = framework;
  if (framework == "multi_cpu") draft.set("device", "cpu", *type);
  if (const auto place = file.take("compute_environment"); place && place->word() != "local_machine")
    throw place->refuse("keel does not submit jobs. Set it to LOCAL_MACHINE.");

  read_machines(file);
  if (framework == "deepspeed") read_deepspeed(file.section("deepspeed_config"), file.has("mixed_precision"));
  if (framework == "fsdp") read_fsdp(file.section("fsdp_config"));
  if (framework == "megatron_lm") {
    Section plugin = file.section("megatron_lm_config");
    plugin.remove_prefix("megatron_lm_");
    import_megatron_plugin(plugin);
    plugin.finish(accelerate_name);
  }
  file.idle("deepspeed_config fsdp_config megatron_lm_config", "distributed_type chooses another framework");
  read_accelerate_precision(file);
  read_parallelism(file.section("parallelism_config"));
  Section mpirun = file.section("mpirun_config");
  mpirun.copy("mpirun_hostfile", "launch.hostfile");
  mpirun.harmless("mpirun_ccl");
  mpirun.finish(accelerate_name);
  file.harmless(
      "rdzv_backend rdzv_conf same_network main_training_function debug enable_cpu_affinity downcast_bf16 tpu_* "
      "commands command_file dynamo_* ipex_config "
      "fp8_config num_cpu_threads_per_process");
  file.finish(accelerate_name);
}

void import_fsdp_strategy(const Value& strategy, Draft& draft) {
  // FSDP2's reshard_after_forward is true or false.
  const std::vector<std::string> spellings{"1 full_shard true", "2 shard_grad_op false", "3 no_shard", "4 hybrid_shard",
                                           "5 hybrid_shard_zero2 _hybrid_shard_zero2"};
  const auto index =
      std::ranges::find_if(spellings, [&](const std::string& names) { return is_among(strategy.word(), names); }) -
      spellings.begin();
  if (index == std::ssize(spellings))
    throw strategy.refuse("it must be FULL_SHARD, SHARD_GRAD_OP, NO_SHARD, HYBRID_SHARD or HYBRID_SHARD_ZERO2.");
  draft.set("parallel.zero", std::string(1, "32032"[index]), strategy);
  if (index >= 3) draft.set("parallel.shard_within", "node", strategy);
}

void import_offload_devices(Section& block) {
  Draft& draft = block.draft();
  const Assignment* stage = draft.stated("parallel.zero");
  std::optional<Value> offloaded;
  for (const std::string what : {"optimizer", "param"}) {
    const std::optional<Value> device = block.take("offload_" + what + "_device");
    if (!device || device->is_off()) continue;
    if (!is_among(device->word(), "cpu nvme")) throw device->refuse("it must be none, cpu or nvme.");
    if (what == "param" && (stage == nullptr || stage->value.text != "3")) {
      draft.report_idle(*device, "DeepSpeed offloads weights only at stage 3");
      continue;
    }
    offloaded = device;
    if (device->word() == "nvme" && !block.copy("offload_" + what + "_nvme_path", "memory.offload_dir"))
      throw device->refuse("it has no NVMe path. Add one.");
  }
  if (offloaded)
    draft.set("memory.offload", offloaded->node.key == "offload_param_device" ? "all" : "optimizer", *offloaded);
  block.harmless("offload_optimizer_nvme_path offload_param_nvme_path");
}

void import_megatron_plugin(Section& plugin) {
  Draft& draft = plugin.draft();
  plugin.copy("tp_degree", "parallel.tensor");
  plugin.copy("pp_degree", "parallel.pipeline");
  plugin.copy("num_micro_batches", "train.accumulation");
  plugin.copy("gradient_clipping", "optimizer.clip", "1.0");
  plugin.copy("sequence_parallelism", "parallel.sequence");
  if (const auto on = plugin.take("recompute_activations"))
    draft.set("memory.recompute", on->flag() ? "selective" : "none", *on);
  if (const auto on = plugin.take("use_distributed_optimizer")) draft.set("parallel.zero", on->flag() ? "1" : "0", *on);
}

}  // namespace keel
