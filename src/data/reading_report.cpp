#include "data/reading_report.h"

#include <algorithm>

#include "base/text.h"

namespace keel {
namespace {

/// "a.jsonl:2, 5; b.jsonl:1 and 7 more".
std::string listed(std::span<const fs::path> files, const RecordList& records) {
  const std::int64_t named = std::min<std::int64_t>(records.count, std::ssize(records.first));
  std::string text;
  for (std::int64_t i = 0; i < named; ++i) {
    const Place& place = records.first[i];
    const bool same_file = i > 0 && place.file == records.first[i - 1].file;
    text += same_file ? ", " : fmt::format("{}{}:", i > 0 ? "; " : "", files[place.file].string());
    text += std::to_string(place.line) + (place.record > 0 ? fmt::format(" (record {})", place.record) : "");
  }
  return named < records.count ? fmt::format("{} and {} more", text, with_commas(records.count - named)) : text;
}

void warn_of_idle_settings(const ReadSource& source, const DatasetOptions& options, Reporter& reporter) {
  std::vector<std::string> idle;
  if (options.chat_template.name != "auto") idle.emplace_back("data.template");
  if (options.system) idle.emplace_back("data.system");
  if (options.train_on_prompt && source.header.summary.has_prompts == 0) idle.emplace_back("data.train_on_prompt");
  if (options.last_answer_only) idle.emplace_back("data.last_answer_only");
  if (options.truncate == Truncation::turns) idle.emplace_back("data.truncate");
  if (idle.empty()) return;
  reporter.warn(fmt::format("{} holds no conversation, so {} {} no effect on it", source.name, join(idle, ", "),
                            idle.size() == 1 ? "has" : "have"));
}

void report_template(const ReadSource& source, const ChatTemplate& chat, Reporter& reporter) {
  reporter.note(fmt::format("{}: conversations follow {}", source.name, chat.name));
  if (!chat.stop_token) {
    reporter.warn(fmt::format(
        "{} ends answers with `{}`, which is not one token of this tokenizer, so generation will not stop there (see "
        "data.template)",
        chat.name, printable(chat.last_answer.end)));
  }
  if (const RecordList& lost = source.header.summary.lost_system; lost.count > 0) {
    reporter.warn(fmt::format("{} leaves out the system message of {} (name one in data.template to keep it): {}",
                              chat.name, counted(lost.count, "record"), listed(source.files, lost)));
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
  if (summary.dropped_tail > 0) {
    reporter.note(fmt::format("{}: dropped {} after the last full sample of {}", source.name,
                              counted(summary.dropped_tail, "token"), options.seq_length));
  }
  if (summary.skipped.count > 0) {
    reporter.warn(fmt::format("skipped {} with an empty answer or no labelled token (see data.unusable): {}",
                              counted(summary.skipped.count, "record"), listed(source.files, summary.skipped)));
  }
  if (summary.truncated.count > 0) {
    reporter.warn(fmt::format("truncated {} to {}{} tokens (see data.seq_length): {}",
                              counted(summary.truncated.count, "record"),
                              options.truncate == Truncation::end ? "the first " : "", options.seq_length,
                              listed(source.files, summary.truncated)));
  }
  if (options.pack_whole && summary.packed == 0) reporter.warn("data.pack_whole has no effect, as data.pack is false");
  if (source.chat_template != nullptr) {
    report_template(source, *source.chat_template, reporter);
  } else {
    warn_of_idle_settings(source, options, reporter);
  }
}

}  // namespace keel
