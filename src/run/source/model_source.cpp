#include "run/source/model_source.h"

#include "base/text.h"
#include "checkpoint/weights/weight_files.h"
#include "data/chat/named/named_templates.h"
#include "data/place.h"
#include "data/side_inputs/placeholders.h"
#include "data/side_inputs/side_input_type.h"
#include "models/edits/config_changes.h"
#include "nn/linear/weight_format.h"
#include "nn/tuning/freezing.h"
#include "nn/tuning/lora.h"
#include "run/source/run_template.h"

namespace keel {
namespace {

fs::path locate_folder(const ModelConfig& settings, Reporter& reporter) {
  if (settings.path.empty()) return {};
  fs::path folder = locate_model(settings.path, settings.revision, {}, reporter);
  if (!fs::is_directory(folder))
    throw bad_input("the model {} is a file. Give the folder that holds config.json.", folder.string());
  if (fs::exists(folder / "config.json")) return folder;
  if (fs::exists(folder / peft_config_name)) {
    throw bad_input("{} holds only an adapter. Give the output folder of its run, or a model with it merged in.",
                    folder.string());
  }
  if (!fs::exists(folder / "run.yaml")) {
    if (settings.config.contains("model_type")) return folder;
    throw bad_input(
        "{} has no config.json. Give a Hugging Face folder or hub id, or describe the model in model.config.",
        folder.string());
  }
  if (fs::exists(folder / "model/config.json")) return folder / "model";
  throw bad_input("{} has no config.json, and no checkpoint yet. Give a model's folder, or let that run save.",
                  folder.string());
}

HfConfig read_config(const fs::path& folder, const RunFile& run, bool replaces_objects, Reporter& reporter) {
  const ModelConfig& settings = run.config.model;
  if (!folder.empty() && fs::exists(folder / "config.json"))
    return read_changed_config(folder / "config.json", settings.config, *run.registry, replaces_objects);
  ConfigFields fields = settings.config;
  if (!fields.contains("vocab_size")) {
    if (!settings.tokenizer)
      throw bad_input(
          "the model's vocabulary has no size. Give model.tokenizer, model.config.vocab_size or --vocab-size.");
    fields["vocab_size"] = std::to_string(
        load_tokenizer(locate_model(*settings.tokenizer, "main", {.tokenizer = true}, reporter))->vocabulary_size());
  }
  return read_changed_config(std::nullopt, fields, *run.registry, replaces_objects);
}

/// The special tokens that the run's template prints, unless it is the model's own.
std::vector<std::string> template_markers(const TemplateConfig& config) {
  return config.name == "auto" ? std::vector<std::string>() : named_template(config).markers;
}

/// As in PEFT, a module that is trained in full beside an adapter is a copy of its own.
bool trains_a_tied_table(const Architecture& architecture, const ModelConfig& settings) {
  if (!architecture.lora.rank || settings.trainable.patterns.empty()) return false;
  const Model names{.tied_names = architecture.tied_names};
  return std::ranges::any_of(names.tied_names, [&](const auto& tie) { return !is_frozen(tie.first, names, settings); });
}

}  // namespace

ModelSource::ModelSource(const RunFile& run, Reporter& reporter, bool starts_anew)
    : run_(run),
      settings_(run.config.model),
      data_settings_(run.config.data),
      reporter_(reporter),
      saved_(SavedModel::find(settings_.path)),
      folder_(saved_ ? saved_->files() : locate_folder(settings_, reporter)),
      earlier_(starts_anew || (data_settings_.train.empty() && data_settings_.eval.empty())
                   ? std::nullopt
                   : earlier_decisions(run.config.output.dir)),
      decisions_{.edits_model = !earlier_ || earlier_->edits_model || !settings_.add_tokens.names.empty()},
      given_config_(read_config(folder_, run, !decisions_.edits_model, reporter)) {
  open();
  if (earlier_ && earlier_->config_fingerprint != config().fingerprint()) {
    // The output folder holds a run of another model.
    earlier_.reset();
    decisions_ = {};
    given_config_ = read_config(folder_, run, /*replaces_objects=*/false, reporter);
    open();
  }
  if (settings_.style != LayerStyle::any &&
      (settings_.style == LayerStyle::gpt2) != (architecture().family == "gpt2")) {
    throw bad_input(
        "{} asks for the layers of {}, but {} is a {} model. Make them agree, or set model.style=any to follow "
        "config.json.",
        run.cite("model.style"), settings_.style == LayerStyle::gpt2 ? "GPT-2" : "Llama", settings_.path,
        architecture().family);
  }
  stop_tokens();
  if (run.config.lora.rank || !settings_.trainable.patterns.empty() || !settings_.freeze.patterns.empty()) {
    const Model model = build_model(architecture(), {}, 0, settings_);
    if (run.config.lora.rank) check_adapters(model, run);
    check_freezing(model, run);
  }
  if (settings_.quantize) check_weight_format(build_model(architecture(), {}, 0, settings_), run);
  remark_on_settings();
}

void ModelSource::open() {
  least_vocabulary_ = open_tokenizer();
  assemble();
}

void ModelSource::warn_if_read_otherwise_now(const Dataset& data) const {
  if (decisions_.edits_model) return;
  bool is_same = false;
  complaint_of([&] {
    Reporter silent;
    ModelSource now(run_, silent, /*starts_anew=*/true);
    now.train_only_tokens_of(data);
    is_same = now.config().fingerprint() == assembly_->trained_config().fingerprint() &&
              now.decisions_.trained_tokens.empty() && now.folder_of_weights() == folder_of_weights() &&
              (!now.tokenizer_ || now.tokenizer_->new_tokens().empty());
  });
  if (is_same) return;
  reporter_.warn(fmt::format(
      "an earlier keel began the run in {}, and it goes on with the model as that read it. A new run would differ in "
      "its config, its vocabulary, the rows that LoRA trains or an adapter beside the weights. For that, change {}.",
      run_.config.output.dir, run_.cite("output.dir")));
}

std::int64_t ModelSource::open_tokenizer() {
  const fs::path path = locate_tokenizer();
  const std::vector<std::string>& asked_for = settings_.add_tokens.names;
  if (!settings_.tokenizer && (path.empty() || !has_tokenizer(path))) {
    if (asked_for.empty()) return 0;
    throw bad_input("{} needs a tokenizer, but the model has none. Set model.tokenizer.",
                    run_.cite("model.add_tokens"));
  }
  const std::vector<std::string> markers =
      decisions_.edits_model ? template_markers(data_settings_.chat_template) : std::vector<std::string>();
  std::int64_t size = 0;
  const auto load = [&] { size = tokenizer_.emplace(path, asked_for, markers).get().vocabulary_size(); };
  if (!asked_for.empty()) {
    load();
  } else if (!complaint_of(load).empty()) {
    // Token ids need no tokenizer that keel can read. Text meets the same fault again.
    tokenizer_.emplace(path, asked_for, std::vector<std::string>());
  }
  const bool size_is_set = settings_.config.contains("vocab_size") && tokenizer_->new_tokens().empty();
  return decisions_.edits_model && !size_is_set ? size : 0;
}

void ModelSource::assemble() {
  EditContext edits{run_, [this](const std::string& source) { return locate_model(source, "main", {}, reporter_); },
                    [this] { return tokenizer_ ? &tokenizer() : nullptr; }, least_vocabulary_};
  assembly_.emplace(given_config_, edits);
  if (!decisions_.edits_model) return assembly_->ignore_outer_rotary_length(*run_.registry);
  const bool is_pretrained = settings_.init == Init::pretrained && !folder_.empty();
  saw_weights_ = is_pretrained && (saved_ || complaint_of([&] { const WeightFiles headers(folder_); }).empty());
  decisions_.head_differs = saw_weights_ ? head_differs() : earlier_ && earlier_->head_differs;
  edits.unties = decisions_.head_differs || trains_a_tied_table(architecture(), settings_);
  if (edits.unties) assembly_.emplace(given_config_, edits);
  if (decisions_.head_differs && !architecture().tied_names.empty()) {
    throw bad_input("the embedding and the output layer in {} differ, but a {} model ties them. Remove one of the two.",
                    folder_.string(), architecture().family);
  }
  if (!architecture().lora.rank || !is_pretrained) return;
  decisions_.trained_tokens = earlier_ ? earlier_->trained_tokens : find_unlearnt_tokens();
  std::erase_if(decisions_.trained_tokens, [this](std::int64_t id) { return id >= architecture().vocabulary; });
  assembly_->train_tokens(decisions_.trained_tokens);
}

bool ModelSource::head_differs() const {
  bool differs = false;
  for (const auto& tie : saved_ ? decltype(Architecture::tied_names)() : assembly_->given().tied_names) {
    // Opening the weights says what is wrong with them.
    complaint_of([&] { differs |= WeightFiles(folder_).holds_different(assembly_->spellings_of({tie.first})); });
  }
  return differs;
}

bool ModelSource::download_weights() {
  if (saved_ || saw_weights_ || fs::exists(settings_.path)) return false;
  fetch({.weights = true});
  const ModelDecisions before = decisions_;
  assemble();
  return fs::exists(folder_ / peft_config_name) || decisions_.head_differs != before.head_differs ||
         decisions_.trained_tokens != before.trained_tokens;
}

void ModelSource::remark_on_settings() const {
  const RunFile& run = run_;
  Reporter& reporter = reporter_;
  if (tokenizer_ && !tokenizer_->new_tokens().empty())
    reporter.note("The tokenizer gains " + printable(join(tokenizer_->new_tokens(), " "), 200));
  assembly_->remark(reporter);
  if (decisions_.head_differs)
    reporter.note("The output layer differs from the embedding, to which config.json ties it, so both are kept");
  if (architecture().experts == 0 && settings_.balance_loss > 0)
    reporter.warn(run.cite("model.balance_loss") + " has no effect: the model has no experts.");
  for (const Modality& modality : modalities()) {
    if (!(data_settings_.*modality.folder) || !architecture().side_inputs.empty()) continue;
    reporter.warn(run.cite(SettingKey::unchecked(std::string(modality.folder_setting))) +
                  " has no effect: the model takes only text.");
  }
  for (const std::string& field : config().unread_changes()) {
    reporter.warn(fmt::format("{} has no effect on the training of a {} model.",
                              run.cite(SettingKey::unchecked("model.config." + field)), architecture().family));
  }
}

FrozenOrigins ModelSource::frozen_origins() const {
  FrozenOrigins origins;
  if (settings_.init != Init::pretrained || run_.config.train.precision == Precision::fp32) return origins;
  const std::map<std::string, fs::path> others = fetch_sources({});
  Model model = build_model(architecture(), {}, 0, settings_);
  // What has a type of its own was not merely rounded.
  for (const auto& parameter : model.parameters) {
    if (!parameter->spec.dtype) continue;
    for (const ParameterSpec& member : members_of(parameter->spec)) model.frozen.erase(member.name);
  }
  for (const std::string& name : model.frozen) {
    const WeightOrigin origin = assembly_->origin_of(name);
    if (origin.name.empty()) continue;
    const fs::path place = !origin.source.empty() ? others.at(origin.source) : saved_ ? folder_.parent_path() : folder_;
    origins[fs::absolute(place).lexically_normal()][name] = assembly_->spellings_of(origin);
  }
  return origins;
}

std::vector<TokenId> ModelSource::stop_tokens() const {
  std::vector<std::int64_t> ids = config().ids("eos_token_id");
  if (config().has("text_config"))
    std::ranges::copy(config().object("text_config").ids("eos_token_id"), std::back_inserter(ids));
  if (const fs::path file = folder_ / "generation_config.json"; !folder_.empty() && fs::exists(file)) {
    std::ranges::copy(HfConfig::read(file).ids("eos_token_id"), std::back_inserter(ids));
  }
  std::erase_if(ids, [this](std::int64_t id) { return id < 0 || id >= architecture().vocabulary; });
  return {ids.begin(), ids.end()};
}

PretrainedWeights ModelSource::weights() {
  if (folder_.empty())
    throw bad_input("model.path is missing, so there are no weights. Give it, or set model.init=random.");
  if (saved_) return weights(saved_->open(World({}, at::kCPU), reporter_));
  download_weights();
  const WeightSources sources{fetch({.weights = true}), fetch_sources({.weights = true}), decisions_.edits_model};
  return {sources, *assembly_, reporter_};
}

PretrainedWeights ModelSource::weights(const Checkpoint& saved) const {
  const WeightSources sources{saved, fetch_sources({.weights = true})};
  return {sources, *assembly_, reporter_};
}

std::map<std::string, fs::path> ModelSource::fetch_sources(const ModelParts& parts) const {
  std::map<std::string, fs::path> folders;
  for (const auto& [source, wanted] : assembly_->sources())
    folders[source] = locate_model(source, "main", parts, reporter_);
  return folders;
}

fs::path ModelSource::processor_folder(const SideInputType& type) const {
  const ModelParts parts{.others = type.processor_files};
  const std::optional<std::string> source = type.processor_source ? type.processor_source(settings_) : std::nullopt;
  return source ? locate_model(*source, "main", parts, reporter_) : fetch(parts);
}

SideInputReaders ModelSource::side_input_readers() const {
  SideInputReaders readers;
  readers.reserve(architecture().side_inputs.size());
  for (const auto& type : architecture().side_inputs)
    readers.push_back(std::make_shared<const SideInputReader>(type, processor_folder(*type), data_settings_));
  return readers;
}

void ModelSource::add_processor_files(ModelFiles& files) {
  for (const auto& type : architecture().side_inputs) {
    if (!type->export_files) continue;
    for (auto& [name, text] : type->export_files(processor_folder(*type), reads_text_ ? &tokenizer() : nullptr))
      files[name] = std::move(text);
  }
}

fs::path ModelSource::fetch(const ModelParts& parts) const {
  const bool is_local = folder_.empty() || fs::exists(settings_.path);
  return is_local ? folder_ : locate_model(settings_.path, settings_.revision, parts, reporter_);
}

fs::path ModelSource::locate_tokenizer() const {
  if (settings_.tokenizer) return locate_model(*settings_.tokenizer, "main", {.tokenizer = true}, reporter_);
  return fetch({.tokenizer = true});
}

const Tokenizer& ModelSource::tokenizer() {
  if (!tokenizer_) {
    throw bad_input(
        "text needs a tokenizer, but {} has no tokenizer.json or tokenizer.model. Add one, or set model.tokenizer.",
        folder_.empty() ? "the model" : settings_.path);
  }
  reads_text_ = true;
  return tokenizer_->get();
}

void ModelSource::release_tokenizer() {
  if (tokenizer_) tokenizer_->release();
}

SpecialTokens ModelSource::special_tokens_of(const Tokenizer& tokenizer) const {
  if (!architecture().reads_streams) return tokenizer.special_tokens();
  const std::vector<TokenId> stops = stop_tokens();
  return {.end = stops.empty() ? tokenizer.special_tokens().end : stops.front()};
}

std::int64_t ModelSource::bytes_of_files_at_hand() const {
  const fs::path path = settings_.tokenizer.value_or(folder_);
  std::uintmax_t bytes = 256 << 10;  // for the configs
  for (const fs::path& file : fs::exists(path) ? tokenizer_files(path) : std::vector<fs::path>())
    bytes += fs::file_size(file);
  return static_cast<std::int64_t>(bytes);
}

ModelFiles ModelSource::files(const std::vector<TokenId>& data_stops) {
  ModelOrigin origin{
      .config = assembly_->trained_config().to_text(), .folder = folder_, .tokenizer_path = locate_tokenizer()};
  if (tokenizer_) origin.added_tokens = tokenizer_->new_tokens();
  if (reads_text_) origin.end_token = special_tokens().end;
  if (const std::optional<FreeText>& chosen = data_settings_.end_token; reads_text_ && chosen && !chosen->text.empty())
    origin.end_token = special_id(tokenizer(), chosen->text);
  if (!data_stops.empty()) {
    std::optional<ChatTemplate> chat;
    // Texts that end in a stop token of their own need no template.
    complaint_of([&] { chat = find_chat_template(*this, data_settings_); });
    if (chat) {
      origin.stop_tokens = chat->stop_tokens();
      origin.chat_template = chat->source_to_export();
    }
    std::ranges::copy(data_stops, std::back_inserter(origin.stop_tokens));
  }

  ModelFiles files = collect_model_files(origin);
  add_processor_files(files);
  if (architecture().lora.rank) add_adapter_files(files, architecture(), settings_, adapter_base(origin));
  record_frozen_origins(files, frozen_origins());
  return files;
}

}  // namespace keel
