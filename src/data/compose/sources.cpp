#include "data/compose/sources.h"

#include <algorithm>

#include "base/text.h"
#include "data/foreign_samples.h"

namespace keel {
namespace {

/// Up to this size, the token files of a list are read through before training.
constexpr std::uintmax_t affordable_bytes = std::uintmax_t{64} << 30;

std::optional<std::string> megatron_prefix(const DataConfig& data, const DataSource& source) {
  if (data.provider != DataConfig().provider) return std::nullopt;
  return megatron::find_prefix(source.path);
}

void refuse_record_options(const RunFile& run, SettingKey key, const DataSource& source) {
  for (const auto& [name, is_set] : {std::pair{"max_samples", source.max_samples.has_value()},
                                     {"split", source.split.has_value()},
                                     {"subset", source.subset.has_value()},
                                     {"revision", source.revision.has_value()},
                                     {"num_samples", source.num_samples.has_value()},
                                     {"format", source.format != RecordFormat::automatic},
                                     {"columns", !source.columns.empty()}}) {
    if (!is_set) continue;
    throw bad_input("{} gives `{}` for {}, but that is Megatron data, which has no records. Remove `{}`.",
                    run.cite(key), name, source.path, name);
  }
}

struct Kinds {
  bool records = false;
  bool megatron = false;
};

Kinds kinds_in(const DataConfig& data) {
  Kinds kinds;
  for (const DataSources* list : {&data.train, &data.eval, &data.test}) {
    for (const DataSource& source : *list) (megatron_prefix(data, source) ? kinds.megatron : kinds.records) = true;
  }
  return kinds;
}

std::optional<TokenId> find_end_token(const DatasetOptions& options, Reporter& reporter) {
  try {
    if (const auto named = options.tokenizer().special_tokens().end) return named;
  } catch (const Error& error) {
    // Token files need no tokenizer, so a model folder may well hold none.
    if (error.status() != ExitStatus::bad_input) throw;
    if (options.fallback_end_token) {
      reporter.note(fmt::format("The end token is the model's, id {}, as no tokenizer loads: {}",
                                *options.fallback_end_token, error.what()));
    }
  }
  return options.fallback_end_token;
}

SourceShare open_share(const RunFile& run, const DataSource& source, bool reads_ids, const DatasetOptions& options,
                       Reporter& reporter, SourceAudit& audit) {
  SourceShare share{.path = source.path, .weight = source.weight};
  if (const auto prefix = megatron_prefix(run.config.data, source)) {
    share.corpus = std::make_shared<megatron::Corpus>(*prefix, reads_ids, options, reporter, audit);
    share.sequences = {0, share.corpus->files().sequences()};
  } else {
    share.records =
        open_with_provider(*run.registry, run.config.data.provider, request_for(source, options, reporter, audit));
  }
  return share;
}

}  // namespace

Shares open_sources(const RunFile& run, SettingKey key, const DataSources& sources, const DatasetOptions& options,
                    Reporter& reporter, RunAudit& audit) {
  std::uintmax_t token_bytes = 0;
  for (const DataSource& source : sources) {
    const auto prefix = megatron_prefix(run.config.data, source);
    if (!prefix) continue;
    refuse_record_options(run, key, source);
    token_bytes += fs::file_size(*prefix + ".bin");
  }
  Shares shares;
  for (const DataSource& source : sources) {
    SourceAudit& own = audit.sources.emplace_back(SourceAudit{key, source.path, audit.is_exhaustive});
    const std::string fault = complaint_of(
        [&] { shares.push_back(open_share(run, source, token_bytes <= affordable_bytes, options, reporter, own)); });
    if (fault.empty()) continue;
    if (!audit.is_exhaustive) throw bad_input("{}", fault);
    // A missing tokenizer, say, stops every source alike.
    if (std::ranges::count(audit.faults, fault) == 0) audit.faults.push_back(fault);
  }
  return shares;
}

void warn_of_idle_settings(const RunFile& run, Reporter& reporter) {
  const DataConfig& data = run.config.data;
  const DataConfig usual;
  const Kinds kinds = kinds_in(data);
  if (!kinds.megatron && !data.label_after_end) {
    reporter.warn(fmt::format("{} has no effect: it applies to Megatron data only.", run.cite("data.label_after_end")));
  }
  if (kinds.records) return;
  for (const auto& [key, is_set] : {Keyed<bool>{"data.pack", data.pack.has_value()},
                                    {"data.pack_whole", data.pack_whole},
                                    {"data.template", data.chat_template.name != usual.chat_template.name},
                                    {"data.system", data.system.has_value()},
                                    {"data.train_on_prompt", data.train_on_prompt},
                                    {"data.whole_conversations", data.whole_conversations},
                                    {"data.last_answer_only", data.last_answer_only},
                                    {"data.truncate", data.truncate != usual.truncate},
                                    {"data.unusable", data.unusable != usual.unusable}}) {
    if (is_set) reporter.warn(fmt::format("{} has no effect on Megatron data, which has no records.", run.cite(key)));
  }
}

megatron::EndRule read_end_rule(const RunFile& run, const DatasetOptions& options, Reporter& reporter) {
  const DataConfig& data = run.config.data;
  const bool restarts = data.isolate_documents || data.restart_positions;
  if ((!restarts && data.label_after_end) || !kinds_in(data).megatron) return {};
  const std::optional<TokenId> token = find_end_token(options, reporter);
  if (!token) {
    throw bad_input("{} needs the end token, but the model names none. Set eos_token_id in config.json.",
                    data.isolate_documents ? run.cite("data.isolate_documents")
                    : restarts             ? run.cite("data.restart_positions")
                                           : run.cite("data.label_after_end"));
  }
  return {.token = *token, .starts_document = restarts, .has_no_target = !data.label_after_end};
}

}  // namespace keel
