// Config files, tokenizer.json and chat templates.
#include <algorithm>

#include "base/text.h"
#include "comm/layout.h"
#include "compat/import.h"
#include "config/batch_size.h"
#include "config/settings.h"
#include "config/validation.h"
#include "data/jinja/json.h"
#include "data/jinja/template.h"
#include "target.h"
#include "tokenizer/loading.h"
#include "tokenizer/tokenizer.h"

namespace keel::fuzz {
namespace {

Inputs config_seeds(const fs::path& /*folder*/) {
  const auto example = [](const char* name) { return project_file(fs::path("examples/other-tools") / name); };
  Inputs seeds = input_files("seeds", "config");
  seeds.push_back(example("openmind/accelerate-megatron.yaml").append(file_break) +
                  example("openmind/pretrain-megatron.yaml"));
  seeds.push_back(example("openmind/accelerate-deepspeed.yaml").append(file_break) +
                  example("openmind/pretrain-json.yaml"));
  return seeds;
}

void run_config(std::string_view input, const fs::path& folder) {
  RunRequest request;
  while (!input.empty() && request.files.size() < 3)
    request.files.push_back(write_input(folder / fmt::format("config-{}", request.files.size()), take_file(input)));
  RunFile run = import_run(request, ImportPurpose::show);
  to_json(given_settings(run));
  validate(run);
  const auto ranks = static_cast<int>(run.config.launch.ranks.value_or(8));
  const Layout layout = make_layout(run, ranks, ranks);
  require(layout.ranks() == ranks);
  settle_batch(run, ranks);
  require(run.config.train.global_batch > 0 && run.config.train.micro_batch >= 0);
  Reporter silent;
  warn_of_idle_settings(run, layout.shards, silent);

  // The run.yaml of an output folder gives the same run.
  const std::string resolved = to_yaml(run.config);
  try {
    const RunFile again = import_run({.files = {write_input(folder / "run.yaml", resolved)}}, ImportPurpose::show);
    require(to_yaml(again.config) == resolved);
  } catch (const Error& error) {
    throw std::logic_error(error.what());
  }
}

/// tokenizer.json, tokenizer_config.json and a text.
void run_tokenizer(std::string_view input, const fs::path& folder) {
  write_input(folder / "tokenizer.json", take_file(input));
  write_input(folder / "tokenizer_config.json", take_file(input));
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(folder);
  const Encoding encoding = tokenizer->encode_with_offsets(input);
  require(encoding.ids == tokenizer->encode(input) && encoding.ends.size() == encoding.ids.size());
  require(std::ranges::is_sorted(encoding.ends) && (encoding.ends.empty() || encoding.ends.back() <= input.size()));
  for (const TokenId id : encoding.ids) require(id >= 0 && id < tokenizer->vocabulary_size());
  for (const bool skips_special : {false, true}) {
    const std::string text = tokenizer->decode(encoding.ids, skips_special);
    require(valid_utf8_length(text) == text.size());
  }
}

void run_jinja(std::string_view input, const fs::path& /*folder*/) {
  static const jinja::Value variables = jinja::from_json(R"({
    "bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": true,
    "tools": [{"name": "sum", "parameters": {"a": {"type": "number", "default": 1.5}}}],
    "messages": [{"role": "user", "content": " é\n"}, {"role": "assistant", "content": "b"}]})");
  // The file's reader has seen to that.
  const jinja::Template compiled(input.substr(0, valid_utf8_length(input)));
  const jinja::Rendered rendered = compiled.render(variables.members());
  require(valid_utf8_length(rendered.text) == rendered.text.size());
  for (const auto& [begin, end] : rendered.generations) require(begin <= end && end <= rendered.text.size());
  require(compiled.render(variables.members()).text == rendered.text);
}

}  // namespace

std::vector<Target> text_targets() {
  return {{"config", config_seeds, run_config},
          {"tokenizer", [](const fs::path&) { return input_files("seeds", "tokenizer"); }, run_tokenizer},
          {"jinja", [](const fs::path&) { return input_files("seeds", "jinja"); }, run_jinja}};
}

}  // namespace keel::fuzz
