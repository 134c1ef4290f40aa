#include "train/model_source.h"

#include "hub/hub.h"

namespace keel {
namespace {

fs::path locate_folder(const ModelConfig& settings, Reporter& reporter) {
  fs::path folder = locate_model(settings.path, settings.revision, {}, reporter);
  if (!fs::is_directory(folder))
    throw bad_input("the model {} is a file. Give the folder that holds config.json.", folder.string());
  if (!fs::exists(folder / "config.json")) {
    throw bad_input("{} has no config.json. Give the folder of a Hugging Face model, or its hub id.", folder.string());
  }
  return folder;
}

}  // namespace

ModelSource::ModelSource(ModelConfig settings, Reporter& reporter)
    : settings_(std::move(settings)),
      reporter_(reporter),
      folder_(locate_folder(settings_, reporter)),
      config_(HfConfig::read(folder_ / "config.json")),
      architecture_(read_architecture(config_)) {}

std::vector<TokenId> ModelSource::stop_tokens() const {
  std::vector<std::int64_t> ids = config_.ids("eos_token_id");
  if (const fs::path file = folder_ / "generation_config.json"; fs::exists(file)) {
    std::ranges::copy(HfConfig::read(file).ids("eos_token_id"), std::back_inserter(ids));
  }
  std::erase_if(ids, [this](std::int64_t id) { return id < 0 || id >= architecture_.vocabulary; });
  return {ids.begin(), ids.end()};
}

PretrainedWeights ModelSource::weights() const {
  return {locate_model(settings_.path, settings_.revision, {.weights = true}, reporter_), architecture_, reporter_};
}

fs::path ModelSource::locate_tokenizer() const {
  if (settings_.tokenizer) return locate_model(*settings_.tokenizer, "main", {.tokenizer = true}, reporter_);
  return locate_model(settings_.path, settings_.revision, {.tokenizer = true}, reporter_);
}

const Tokenizer& ModelSource::tokenizer() {
  if (tokenizer_) return *tokenizer_;
  const fs::path path = locate_tokenizer();
  if (!settings_.tokenizer && !has_tokenizer(path)) {
    throw bad_input(
        "text needs a tokenizer, but {} has no tokenizer.json or tokenizer.model. Add one, or set model.tokenizer.",
        settings_.path);
  }
  tokenizer_ = load_tokenizer(path);
  return *tokenizer_;
}

ModelFiles ModelSource::files() const {
  return collect_model_files(folder_, locate_tokenizer(), tokenizer_ ? tokenizer_->special_tokens().end : std::nullopt);
}

}  // namespace keel
