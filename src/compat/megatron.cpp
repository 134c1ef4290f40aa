#include <cmath>

#include "compat/tools.h"
#include "config/scalars.h"

namespace keel {
namespace {

/// A count of samples as a count of updates.
double in_updates(const Value& samples, const Draft& draft) {
  const Assignment* batch = draft.stated("train.global_batch");
  if (batch == nullptr) throw samples.refuse("counting in samples needs global_batch_size. Add it.");
  return samples.real() / Value{batch->value, "global_batch_size", batch->origin}.integer(1);
}

void read_batch(Section& flags) {
  Draft& draft = flags.draft();
  flags.copy("micro_batch_size batch_size", "train.micro_batch");
  if (flags.copy("global_batch_size", "train.global_batch")) draft.drop_if_yielding("train.accumulation");
  draft.set_default("train.accumulation", "1", flags.file());
  flags.copy("train_iters", "train.steps");
  if (const auto samples = flags.take("train_samples"))
    draft.set("train.steps", show_real(std::floor(in_updates(*samples, draft))), *samples);
  flags.copy("seed", "train.seed", "1234");
  for (const char* precision : {"bf16", "fp16"}) {
    if (const auto on = flags.take_if_true(precision)) draft.set("train.precision", precision, *on);
  }
  draft.set_default("train.precision", "fp32", flags.file());
  flags.refuse("rampup_batch_size", "growing batch size");
  flags.refuse("fp8 fp8_format fp8_hybrid fp8_e4m3 fp4_format", "8-bit or 4-bit training");
  flags.idle(
      "loss_scale initial_loss_scale min_loss_scale min_scale loss_scale_window hysteresis fp16_lm_cross_entropy",
      loss_scale_reason);
}

void read_optimizer(Section& flags) {
  Draft& draft = flags.draft();
  const std::optional<Value> name = flags.take("optimizer");
  if (name && !is_among(name->word(), "adam sgd"))
    throw name->refuse("keel has only adam and sgd. Choose one of those.");
  const bool is_sgd = name && name->word() == "sgd";
  if (name) draft.set("optimizer.name", is_sgd ? "sgd" : "adamw", *name);
  draft.set_default("optimizer.name", "adamw", flags.file());
  flags.copy("lr", "optimizer.lr");
  flags.copy("clip_grad", "optimizer.clip", "1.0");
  if (is_sgd) {
    flags.copy("sgd_momentum", "optimizer.momentum", "0.9");
  } else {
    import_betas(flags);
    flags.copy("adam_eps", "optimizer.eps", "1e-8");
  }
  flags.idle("sgd_momentum adam_beta1 adam_beta2 adam_eps", "they belong to the other optimizer");
  if (const auto ramp = flags.copy("weight_decay_incr_style", "optimizer.decay_ramp");
      ramp && ramp->word() != "constant") {
    if (!flags.copy("start_weight_decay", "optimizer.decay_start") ||
        !flags.copy("end_weight_decay", "optimizer.weight_decay")) {
      throw ramp->refuse("a ramp needs start_weight_decay and end_weight_decay. Add both.");
    }
    flags.idle("weight_decay", "the ramp's ends take its place");
  } else {
    flags.copy("weight_decay", "optimizer.weight_decay", "0.01");
    flags.idle("start_weight_decay end_weight_decay", "the weight decay is constant");
  }
  flags.refuse("decoupled_lr decoupled_min_lr", "separate rate for embeddings");
}

void read_warmup(Section& flags, std::optional<double> decay_updates) {
  Draft& draft = flags.draft();
  for (const auto& [names, key] :
       {std::pair{"lr_warmup_iters", "schedule.warmup"}, {"lr_warmup_fraction warmup", "schedule.warmup_ratio"}}) {
    if (const auto length = flags.take(names); length && !length->is_off()) draft.set(key, length->node, *length);
  }
  if (const auto samples = flags.take("lr_warmup_samples"); samples && !samples->is_off()) {
    const Assignment* steps = draft.stated("train.steps");
    if (!decay_updates && steps == nullptr)
      throw samples->refuse("that needs train_samples or lr_decay_samples. Add one.");
    const double whole = decay_updates ? *decay_updates : Value{steps->value, "train_iters", steps->origin}.real();
    draft.set("schedule.warmup_ratio", show_real(in_updates(*samples, draft) / whole), *samples);
  }
  flags.copy("lr_warmup_init", "schedule.warmup_lr");
}

void read_schedule(Section& flags) {
  Draft& draft = flags.draft();
  if (draft.deepspeed_schedules)
    return flags.idle("lr_decay_* lr_warmup_* warmup min_lr", "DeepSpeed's scheduler takes their place");
  draft.set_default("schedule.style", "megatron", flags.file());
  if (const auto kind = flags.take("lr_decay_style")) {
    if (!is_among(kind->word(), "constant linear cosine inverse-square-root"))
      throw kind->refuse("keel has only constant, linear, cosine and inverse-square-root. Choose one of those.");
    draft.set("schedule.kind", kind->word() == "inverse-square-root" ? "inverse_sqrt" : kind->word(), *kind);
  }
  draft.set_default("schedule.kind", "linear", flags.file());
  flags.copy("min_lr", "schedule.min_lr");
  std::optional<double> decay_updates;
  if (const auto updates = flags.copy("lr_decay_iters", "schedule.decay_steps")) decay_updates = updates->real();
  if (const auto samples = flags.take("lr_decay_samples")) {
    decay_updates = std::max(1.0, std::round(in_updates(*samples, draft)));
    draft.set("schedule.decay_steps", show_real(*decay_updates), *samples);
  }
  read_warmup(flags, decay_updates);
  flags.refuse("lr_decay_ratio", "such floor on the rate; min_lr gives one");
}

void read_layout(Section& flags) {
  Draft& draft = flags.draft();
  flags.copy("tensor_model_parallel_size model_parallel_size", "parallel.tensor");
  flags.copy("pipeline_model_parallel_size", "parallel.pipeline");
  flags.copy("context_parallel_size", "parallel.context");
  flags.copy("expert_model_parallel_size", "parallel.expert");
  flags.copy("sequence_parallel", "parallel.sequence");
  flags.copy("virtual_pipeline_model_parallel_size num_virtual_stages_per_pipeline_rank", "parallel.interleave");
  if (const auto each = flags.take("num_layers_per_virtual_pipeline_stage")) {
    const Assignment* layers = draft.stated("model.config.num_hidden_layers");
    const Assignment* ranks = draft.stated("parallel.pipeline");
    const auto count = [](const Assignment& known) { return Value{known.value, known.key, known.origin}.integer(1); };
    if (layers != nullptr && ranks != nullptr) {
      draft.set("parallel.interleave",
                std::to_string(std::max<std::int64_t>(1, count(*layers) / count(*ranks) / each->integer(1))), *each);
    } else {
      draft.report_idle(*each, "it needs num_layers and a pipeline; set parallel.interleave");
    }
  }
  if (const auto on = flags.take_if_true("use_distributed_optimizer")) draft.set("parallel.zero", "1", *on);
  flags.copy("zero_stage", "parallel.zero");
  if (const auto on = flags.take_if_true("optimizer_cpu_offload cpu_optimizer"))
    draft.set("memory.offload", "optimizer", *on);

  if (const auto on = flags.take_if_true("recompute_activations")) draft.set("memory.recompute", "selective", *on);
  if (const auto on = flags.take_if_true("checkpoint_activations")) draft.set("memory.recompute", "full", *on);
  const std::optional<Value> granularity = flags.copy("recompute_granularity", "memory.recompute");
  if (const auto method = flags.take("recompute_method")) {
    if (granularity && granularity->word() == "selective")
      throw method->refuse("selective recomputation takes no method. Remove it.");
    if (!is_among(method->word(), "uniform block")) throw method->refuse("it must be uniform or block.");
    if (method->word() == "block") flags.copy("recompute_num_layers", "memory.recompute_layers");
  }
  flags.idle("recompute_num_layers checkpoint_num_layers recompute_modules", "keel recomputes layer by layer");
}

void read_data(Section& flags) {
  Draft& draft = flags.draft();
  const bool is_split = flags.copy("data_path train_data", "data.train").has_value();
  flags.copy("train_data_path", "data.train");
  flags.copy("valid_data_path valid_data", "data.eval");
  flags.copy("test_data_path test_data", "data.test");
  if (auto split = flags.take("split")) draft.set("data.split", split->node, *split);
  if (is_split && draft.stated("data.eval") == nullptr) draft.set_default("data.split", "969,30,1", flags.file());
  flags.copy("seq_length encoder_seq_length", "data.seq_length");
  flags.copy("data_cache_path", "data.cache_dir");
  if (const auto on = flags.take_if_true("eod_mask_loss")) draft.set("data.label_after_end", "false", *on);
  const std::optional<Value> mask = flags.take_if_true("reset_attention_mask");
  const std::optional<Value> positions = flags.take_if_true("reset_position_ids");
  if (mask.has_value() != positions.has_value())
    throw(mask ? mask : positions)->refuse("keel resets attention and positions together. Set both flags, or neither.");
  if (mask) draft.set("data.isolate_documents", "true", *mask);
  flags.refuse_unless("dataloader_type", "single", "cyclic loader");
  flags.refuse("mock_data", "mock data");
}

void read_output(Section& flags) {
  Draft& draft = flags.draft();
  const std::optional<Value> save = flags.copy("save", "output.dir");
  flags.copy("save_interval", "checkpoint.every");
  draft.set_default("checkpoint.keep", "0", flags.file());
  flags.copy("eval_interval", "eval.every", "1000");
  if (const auto batches = flags.take("eval_iters")) {
    batches->is_off() ? draft.report_idle(*batches, "keel evaluates whenever there is a validation share")
                      : draft.set("eval.batches", batches->node, *batches);
  }
  draft.set_default("eval.batches", "100", flags.file());
  if (const auto folder = flags.take("tensorboard_dir")) {
    draft.set("output.tensorboard", "true", *folder);
    draft.report_idle(*folder, "events go to tensorboard/ in the output folder");
  }
  if (const auto load = flags.take("load pretrained_checkpoint"); load && !(save && save->text() == load->text())) {
    draft.add_gap("model.init", load->refuse("keel cannot read Megatron-LM's checkpoints. Convert it to a Hugging Face "
                                             "folder, and add model.path=FOLDER model.init=pretrained.")
                                    .what());
  }
  draft.set_default("model.init", "random", flags.file());
  flags.idle(
      "finetune no_load_* no_save_* resume_dataloader use_checkpoint_* override_opt_param_scheduler "
      "override_lr_scheduler ckpt_* dist_ckpt_* auto_detect_ckpt_format async_save use_dist_ckpt",
      "keel loads only its own checkpoints, and resumes them whole");
  flags.idle("log_* no_log_* tensorboard_* wandb_* timing_log_* profile* no_barrier_with_level_1_timing logging_level",
             logging_reason);
  flags.idle("exit_*", "train.stop_after stops a run early");
}

}  // namespace

void import_megatron(Section& flags) {
  flags.refuse("transformer_xl mem_length xl_dataset", "Transformer-XL");
  flags.refuse("num_experts", "mixture of experts");
  if (const auto config = flags.take("deepspeed_config")) import_deepspeed_reference(*config, flags);
  import_megatron_model(flags);
  read_batch(flags);
  read_optimizer(flags);
  read_schedule(flags);
  read_layout(flags);
  read_data(flags);
  read_output(flags);
  flags.idle(
      "deepspeed deepspeed_activation_checkpointing distributed_backend distributed_timeout_minutes local_rank "
      "DDP_impl use_flash_attn* attention_backend "
      "transformer_impl use_mcore_models use_legacy_models attention_softmax_in_fp32 apply_query_key_layer_scaling "
      "no_query_key_layer_scaling "
      "accumulate_allreduce_grads_in_fp32 async_tensor_model_parallel_allreduce "
      "no_async_tensor_model_parallel_allreduce overlap_* no_overlap_* tp_comm_* "
      "bias_gelu_fusion bias_dropout_fusion bias_swiglu_fusion masked_softmax_fusion gradient_accumulation_fusion "
      "apply_rope_fusion cross_entropy_* "
      "no_bias_* no_masked_softmax_fusion no_gradient_accumulation_fusion no_rope_fusion no_persist_layer_norm "
      "use_fused_* use_mc2 manual_gc* "
      "empty_unused_memory_level use_cpu_initialization no_pipeline_parallel distribute_saved_activations data_impl "
      "num_workers mmap_warmup no_mmap_bin_files "
      "lazy_loader no_create_attention_mask_in_dataloader no_scatter_gather_tensors_in_pipeline "
      "no_check_for_nan_in_loss_and_grad calculate_per_token_loss "
      "deterministic_mode fp32_residual_connection",
      tuning_reason);
  flags.finish("Megatron-LM");
}

}  // namespace keel
