#include "data/reading_report.h"

#include "base/text.h"

namespace keel {
namespace {

void warn_of_idle_settings(const ReadSource& source, const DatasetOptions& options, Reporter& reporter) {
  std::vector<std::string> idle;
  if (options.chat_template.name != "auto") idle.emplace_back("data.template");
  if (!options.template_kwargs.empty()) idle.emplace_back("data.template_kwargs");
  if (options.system) idle.emplace_back("data.system");
  if (options.train_on_prompt && source.header.summary.has_prompts == 0) idle.emplace_back("data.train_on_prompt");
  if (options.last_answer_only) idle.emplace_back("data.last_answer_only");
  if (options.truncate == Truncation::turns) idle.emplace_back("data.truncate");
  if (idle.empty()) return;
  reporter.warn(fmt::format("{} holds no conversation, so {} {} no effect on it", source.name, join(idle, ", "),
                            idle.size() == 1 ? "has" : "have"));
}

void report_template(const ReadSource& source, const DatasetOptions& options, Reporter& reporter) {
  const ChatTemplate& chat = *source.chat_template;
  reporter.note(fmt::format("{}: conversations follow {}", source.name, chat.name()));
  for (const auto& [name, value] : options.template_kwargs) {
    if (!chat.mentions(name))
      reporter.warn(fmt::format("data.template_kwargs.{} has no effect: {} does not read it", name, chat.name()));
  }
}

}  // namespace

void report_reading(const ReadSource& source, const DatasetOptions& options, Reporter& reporter) {
  const CacheHeader& header = source.header;
  const ReadingSummary& summary = header.summary;
  const std::string files = source.files.size() > 1 ? counted(std::ssize(source.files), "file") + ", " : "";
  reporter.note(fmt::format("{}: {}{}, {}, {} labelled", source.name, files,
                            counted(header.samples, summary.packed != 0 ? "packed sample" : "sample"),
                            counted(header.tokens, "token"), with_commas(header.targets)));
  if (options.pack_whole && summary.packed == 0) reporter.warn("data.pack_whole has no effect, as data.pack is false");
  if (source.chat_template != nullptr) {
    report_template(source, options, reporter);
  } else {
    warn_of_idle_settings(source, options, reporter);
  }
}

}  // namespace keel
