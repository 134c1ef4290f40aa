#include "run/source/run_template.h"

namespace keel {

std::optional<ChatTemplate> find_chat_template(ModelSource& model, const DataConfig& settings) {
  const fs::path path = model.locate_tokenizer();
  const Tokenizer& tokenizer = model.tokenizer();
  if (settings.chat_template.name == "auto" && !find_model_template(path)) return std::nullopt;
  std::vector<TokenId> ends = model.stop_tokens();
  if (const std::optional<TokenId> own = model.special_tokens().end) ends = {*own};
  if (ends.empty())
    throw bad_input("{} names no end token, which a chat template needs. Set eos_token in tokenizer_config.json.",
                    path.string());
  TemplateSettings chosen{settings.chat_template, settings.template_kwargs};
  if (settings.system) chosen.system = settings.system->text;
  return ChatTemplate::find(chosen, path, ChatTokens(path, tokenizer, ends.front()));
}

}  // namespace keel
