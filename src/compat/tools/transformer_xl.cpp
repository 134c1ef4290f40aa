// The flags of THUDM's Chinese-Transformer-XL, a fork of an early Megatron-LM, where they differ from that.
#include "base/numbers.h"
#include "compat/tools.h"
#include "tokenizer/loading.h"
#include "tokenizer/tokenizer.h"

namespace keel {
namespace {

constexpr const char* released_tokenizer = "chinese_sentencepiece/cog-pretrain.model";
constexpr std::int64_t released_pieces = 50'000;

/// The flag, which stays unread.
std::optional<Value> peek(Section flags, const std::string& name) { return flags.take(name); }

/// The end token follows the tokenizer's pieces, and the vocabulary is padded beyond that.
void fill_vocabulary(RunFile& run, std::int64_t multiple, const std::string& origin) {
  const ModelConfig& model = run.config.model;
  const fs::path folder = model.path;
  const bool has_own_config = !folder.empty() && (!fs::is_directory(folder) || fs::exists(folder / "config.json") ||
                                                  is_keels_checkpoint(folder));
  if (has_own_config) return;
  const bool has_own_tokenizer = !folder.empty() && has_tokenizer(folder);
  if (!model.tokenizer && !has_own_tokenizer && fs::exists(released_tokenizer))
    run.assign("model.tokenizer", Node::string(released_tokenizer), origin);
  const fs::path tokenizer = model.tokenizer.value_or(has_own_tokenizer ? folder.string() : "");
  const std::int64_t pieces = fs::exists(tokenizer) ? load_tokenizer(tokenizer)->vocabulary_size() : released_pieces;
  for (const auto& [field, value] :
       {std::pair{"eos_token_id", pieces}, {"vocab_size", round_up(pieces + 1, multiple)}}) {
    if (!model.config.contains(field))
      run.assign({std::string("model.config.") + field, Node::scalar(std::to_string(value)), origin});
  }
}

void read_transformer_xl_model(Section& flags, const Value& is_xl) {
  Draft& draft = flags.draft();
  draft.set("model.config.model_type", "transformer_xl", is_xl);
  for (const auto& [name, field] : {std::pair{"num_layers", "num_hidden_layers"},
                                    {"hidden_size", "hidden_size"},
                                    {"num_attention_heads", "num_attention_heads"},
                                    {"max_position_embeddings", "max_position_embeddings"},
                                    {"mem_length", "mem_length"},
                                    {"hidden_dropout", "hidden_dropout"},
                                    {"attention_dropout", "attention_dropout"}}) {
    if (const auto value = flags.take(name))
      draft.set(SettingKey::unchecked(std::string("model.config.") + field), value->text(), *value);
  }
  draft.set_default("model.config.mem_length", "0", flags.file());
  flags.idle("intermediate_size layernorm_epsilon vocab_size deep_init", "that trainer ignores them too");

  if (const auto type = flags.take("tokenizer_type"); type && type->text() != "ChineseSPTokenizer")
    throw type->refuse("keel has only ChineseSPTokenizer here. Remove it, and give model.tokenizer=FILE.");
  flags.copy("tokenizer_path", "model.tokenizer");
  const std::optional<Value> multiple = flags.take("make_vocab_size_divisible_by");
  draft.after_overrides([step = multiple ? multiple->integer(1) : 128, origin = is_xl.origin()](RunFile& run) {
    fill_vocabulary(run, step, origin);
  });
}

void read_weights(Section& flags) {
  Draft& draft = flags.draft();
  const std::optional<Value> folder = peek(flags, "load");
  if (!folder) return draft.set_default("model.init", "random", flags.file());
  const std::optional<Value> save = peek(flags, "save");
  const fs::path path = folder->text();
  const bool holds_weights =
      fs::exists(path / "mp_rank_00_model_states.pt") || fs::exists(path / "latest_checkpointed_iteration.txt");
  // Loading from where it saves is how a script resumes, which keel does by itself.
  if (!holds_weights &&
      (is_keels_checkpoint(path) || (save && save->text() == folder->text() && !flags.has("finetune")))) {
    if (!flags.has("finetune")) draft.set_default("model.init", "random", flags.file());
    return;
  }
  flags.take("load");
  if (!flags.take_if_true("finetune"))
    throw folder->refuse(
        "keel takes only the weights of that trainer's checkpoints. Add --finetune to start from them.");
  if (fs::is_directory(folder->text())) {
    draft.set("model.path", folder->node, *folder);
  } else {
    draft.add_gap("model.path",
                  folder->refuse("there is no such folder. Correct it, or add model.path=FOLDER.").what());
  }
  flags.take("no_load_optim");
  if (!flags.take_if_true("no_load_lr_scheduler"))
    draft.remark(folder->origin() +
                 ": fine-tuning starts a new schedule. That trainer would go on with the saved one.");
}

void read_rates(Section& flags) {
  Draft& draft = flags.draft();
  // It hands DeepSpeed groups of parameters in which norms and biases do not decay.
  draft.after_overrides([](RunFile& run) {
    if (run.is_given("optimizer.decay_all") && !run.is_overridden("optimizer.decay_all"))
      run.forget("optimizer.decay_all");
  });
  if (draft.deepspeed_schedules) return;
  draft.set_default("schedule.style", "transformer_xl", flags.file());
  if (!flags.has("warmup")) draft.set_default("schedule.warmup_ratio", "0.01", flags.file());
  const std::optional<Value> kind = peek(flags, "lr_decay_style");
  if (!kind || kind->word() != "cosine")
    return flags.idle("lr_decay_ratio", "it is the floor of a cosine schedule only");
  const std::optional<Value> floor = flags.take("lr_decay_ratio");
  set_share_of_rate(draft, "schedule.min_lr", floor ? floor->real() : 0.1, (floor ? floor : kind)->origin());
}

void read_streams(Section& flags, const Value& is_xl) {
  Draft& draft = flags.draft();
  draft.set_default("data.seq_length", "512", flags.file());
  if (!draft.deepspeed_file) draft.set_default("train.micro_batch", "4", flags.file());
  if (flags.has("train_data") && !flags.has("valid_data")) draft.set_default("data.split", "1000,1,1", flags.file());
  if (!flags.take_if_true("xl_dataset"))
    draft.remark(is_xl.origin() + ": keel reads this model's data as --xl-dataset does.");
  flags.idle("shuffle reset_position_ids reset_attention_mask sample_one_document",
             "streams read the records in order, and attention never leaves a record");
}

}  // namespace

void import_transformer_xl(Section& flags, const Value& is_xl) {
  read_transformer_xl_model(flags, is_xl);
  read_weights(flags);
  read_rates(flags);
  read_streams(flags, is_xl);
  flags.harmless("experiment_name summary_dir");
  flags.harmless("eval_batch_size eval_seq_length");
  flags.harmless("fp32_* cpu_torch_adam not_pre_tokenize cache_dir loose_json");
}

}  // namespace keel
