#include "train/model_source.h"

#include "checkpoint/adapters.h"
#include "checkpoint/model_export.h"
#include "data/media/placeholders.h"
#include "model/freezing.h"
#include "model/lora.h"
#include "model/preprocessing.h"
#include "train/processor_files.h"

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

HfConfig read_config(const fs::path& folder, const ModelConfig& settings, Reporter& reporter) {
  if (!folder.empty() && fs::exists(folder / "config.json"))
    return HfConfig::with_changes(folder / "config.json", settings.config);
  ConfigFields fields = settings.config;
  if (!fields.contains("vocab_size")) {
    if (!settings.tokenizer)
      throw bad_input(
          "the model's vocabulary has no size. Give model.tokenizer, model.config.vocab_size or --vocab-size.");
    fields["vocab_size"] = std::to_string(
        load_tokenizer(locate_model(*settings.tokenizer, "main", {.tokenizer = true}, reporter))->vocabulary_size());
  }
  return HfConfig::with_changes(std::nullopt, fields);
}

}  // namespace

ModelSource::ModelSource(const RunFile& run, Reporter& reporter)
    : settings_(run.config.model),
      data_settings_(run.config.data),
      reporter_(reporter),
      saved_(SavedModel::find(settings_.path)),
      folder_(saved_ ? saved_->files() : locate_folder(settings_, reporter)),
      assembly_(read_config(folder_, settings_, reporter), run, read_towers()) {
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
    if (run.config.lora.rank) warn_if_adapter_needs_merging(model, run);
  }
  if (settings_.experts && settings_.experts_per_token == 1)
    reporter.warn(run.cite("model.experts_per_token") + " is 1, so only the balance loss trains the routers.");
  if (settings_.vision_tower && assembly_.given().family == "gpt2")
    reporter.warn("transformers has no LLaVA on GPT-2, so only keel will load the trained model.");
  if (architecture().experts == 0 && settings_.balance_loss > 0)
    reporter.warn(run.cite("model.balance_loss") + " has no effect: the model has no experts.");
  for (const auto& [key, folder] :
       {std::pair{"data.image_dir", data_settings_.image_dir}, {"data.video_dir", data_settings_.video_dir}}) {
    if (folder && architecture().media.empty())
      reporter.warn(run.cite(key) + " has no effect: the model takes only text.");
  }
  for (const std::string& field : config().unread_changes()) {
    reporter.warn(fmt::format("{} has no effect on the training of a {} model.", run.cite("model.config." + field),
                              architecture().family));
  }
}

std::string ModelSource::adapter_base() const {
  if (settings_.init != Init::pretrained) return "";
  if (!saved_) return fs::exists(settings_.path) ? folder_.string() : settings_.path;
  const fs::path exported = fs::path(settings_.path) / "model";
  const std::optional<Exported> last = last_export(exported);
  return last && last->step == saved_->label().position.step ? exported : "";
}

void ModelSource::warn_if_adapter_needs_merging(const Model& model, const RunFile& run) const {
  const auto warn_if = [&](bool holds, const std::string& reason) {
    if (holds)
      reporter_.warn(
          fmt::format("{}. For a model that works as it was trained, merge the adapter with `keel export`.", reason));
  };
  warn_if(adapter_base().empty(), "no Hugging Face folder holds the weights that this run adapts");
  warn_if(!adapter_base().empty() && !settings_.config.empty(), "PEFT's files cannot hold " + run.cite("model.config"));
  warn_if(has_adapters_in_mixtures(model),
          run.cite("lora.targets") + " names experts or routers, whose adapters PEFT leaves out under transformers 5");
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

PretrainedWeights ModelSource::weights() const {
  if (folder_.empty())
    throw bad_input("model.path is missing, so there are no weights. Give it, or set model.init=random.");
  if (saved_) return weights(saved_->open(World({}, at::kCPU), reporter_));
  const WeightSources sources{fetch({.weights = true}), fetch_towers({.weights = true})};
  return {sources, assembly_, reporter_};
}

PretrainedWeights ModelSource::weights(const Checkpoint& saved) const {
  const WeightSources sources{saved, fetch_towers({.weights = true})};
  return {sources, assembly_, reporter_};
}

std::map<MediumKind, fs::path> ModelSource::fetch_towers(ModelParts parts) const {
  std::map<MediumKind, fs::path> folders;
  for (const auto& [kind, name] :
       {std::pair{MediumKind::image, settings_.vision_tower}, {MediumKind::video, settings_.video_tower}}) {
    if (name) folders[kind] = locate_model(*name, "main", parts, reporter_);
  }
  return folders;
}

std::map<MediumKind, AddedTower> ModelSource::read_towers() {
  std::map<MediumKind, AddedTower> towers;
  for (const auto& [kind, folder] : fetch_towers({})) {
    if (!fs::exists(folder / "config.json"))
      throw bad_input("{} has no config.json. Give the folder of a CLIP model, or its hub id.", folder.string());
    const fs::path words = locate_tokenizer();
    const bool has_words = settings_.tokenizer || (!words.empty() && has_tokenizer(words));
    const TokenId id = has_words ? choose_placeholder_id(tokenizer(), kind) : 0;
    if (has_words && id == 0 && !tokenizer().decode({&id, 1}, /*skip_special=*/true).empty()) {
      reporter_.warn(
          fmt::format("the tokenizer has no {} and no spare special token, so the trained model names token 0 as "
                      "that placeholder. To use its processor in transformers, add one to the tokenizer first.",
                      placeholder_of(kind)));
    }
    towers.emplace(kind, AddedTower{HfConfig::read(folder / "config.json"), id});
  }
  return towers;
}

std::map<MediumKind, fs::path> ModelSource::processor_folders() const {
  std::map<MediumKind, fs::path> folders = fetch_towers({.processors = true});
  if (!folders.contains(MediumKind::image)) folders[MediumKind::image] = fetch({.processors = true});
  folders.emplace(MediumKind::video, folders[MediumKind::image]);
  return folders;
}

MediaFormats ModelSource::media_formats() const {
  MediaFormats formats;
  if (architecture().media.empty()) return formats;
  const std::map<MediumKind, fs::path> folders = processor_folders();
  for (const auto& [kind, shape] : architecture().media) {
    MediumFormat& format = formats[kind] = read_medium_format(find_processor(folders.at(kind), kind), shape);
    format.folder = kind == MediumKind::image ? data_settings_.image_dir : data_settings_.video_dir;
    format.most_pixels = data_settings_.max_pixels;
  }
  return formats;
}

fs::path ModelSource::fetch(ModelParts parts) const {
  const bool is_local = folder_.empty() || fs::exists(settings_.path);
  return is_local ? folder_ : locate_model(settings_.path, settings_.revision, parts, reporter_);
}

fs::path ModelSource::locate_tokenizer() const {
  if (settings_.tokenizer) return locate_model(*settings_.tokenizer, "main", {.tokenizer = true}, reporter_);
  return fetch({.tokenizer = true});
}

const Tokenizer& ModelSource::tokenizer() {
  if (tokenizer_) return *tokenizer_;
  const fs::path path = locate_tokenizer();
  if (!settings_.tokenizer && (path.empty() || !has_tokenizer(path))) {
    throw bad_input(
        "text needs a tokenizer, but {} has no tokenizer.json or tokenizer.model. Add one, or set model.tokenizer.",
        path.empty() ? "the model" : settings_.path);
  }
  tokenizer_ = load_tokenizer(path);
  return *tokenizer_;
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

ModelFiles ModelSource::files(std::optional<TokenId> stop_token) const {
  ModelFiles files = collect_model_files({.config = config().to_text(),
                                          .folder = folder_,
                                          .tokenizer_path = locate_tokenizer(),
                                          .end_token = tokenizer_ ? special_tokens_of(*tokenizer_).end : std::nullopt,
                                          .stop_token = stop_token});
  if (!architecture().media.empty())
    add_processor_files(files, config(), architecture(), processor_folders(), tokenizer_.get());
  if (architecture().lora.rank) {
    ModelConfig on_base = settings_;
    on_base.path = adapter_base();
    add_adapter_files(files, architecture(), on_base);
  }
  return files;
}

}  // namespace keel
