#include "data/audit/listing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/formats/json_text.h"

namespace keel {
namespace {

constexpr int listing_version = 1;

/// Gathers small texts into pieces that are worth a write.
class Output {
 public:
  explicit Output(const TextSink& sink) : sink_(sink) {}

  void add(std::string_view text) {
    pending_ += text;
    if (pending_.size() >= 64 << 10) flush();
  }
  /// Names of files may hold anything.
  void add_line(std::string_view text) { add(printable(text, 8000) + "\n"); }
  void flush() { sink_(std::exchange(pending_, {})); }

 private:
  const TextSink& sink_;
  std::string pending_;
};

std::vector<FindingKind> kinds_found(const Audit& audit) {
  std::vector<FindingKind> kinds = all_finding_kinds();
  std::erase_if(kinds, [&](FindingKind kind) { return audit.count(kind) == 0; });
  return kinds;
}

void list_findings(const Audit& audit, const AuditSettings& settings, Output& output) {
  for (const FindingKind kind : kinds_found(audit)) {
    audit.for_each(kind, [&](const Finding& finding) {
      output.add_line(fmt::format("{}: {}: {}", describe_place(audit, finding.place),
                                  name_of(fate_of(kind, settings.unusable)),
                                  describe_finding(audit, finding, settings)));
    });
  }
}

void draw_histogram(const Lengths& lengths, Output& output) {
  constexpr std::int64_t longest_bar = 40;
  if (lengths.records == 0) return;
  const std::int64_t fullest = std::ranges::max(lengths.bins);
  const std::size_t length_width = std::max<std::size_t>(with_commas(lengths.longest).size(), 3);
  const std::size_t count_width = std::max<std::size_t>(with_commas(fullest).size(), 7);
  output.add_line(fmt::format("  {:>{}}  {:>{}}", "tokens", 2 * length_width + 3, "records", count_width));
  for (const LengthBin& bin : length_bins(lengths)) {
    const std::string bar(divide_up(bin.records * longest_bar, fullest), '#');
    output.add_line(fmt::format("  {:>{}} - {:>{}}  {:>{}}{}{}", with_commas(bin.least), length_width,
                                with_commas(bin.most), length_width, with_commas(bin.records), count_width,
                                bar.empty() ? "" : "  ", bar));
  }
}

void list_counts(const Audit& audit, const AuditSettings& settings, Output& output) {
  for (const FindingKind kind : kinds_found(audit)) output.add_line("  " + describe_count(audit, kind, settings));
}

void list_samples(const std::vector<ShownSample>& samples, Output& output) {
  constexpr std::size_t longest_stretch = 1000;
  if (!samples.empty()) output.add("\nSamples as the model will see them, with the labelled tokens between « and »\n");
  for (const ShownSample& sample : samples) {
    const std::int64_t labelled = std::ssize(sample.labels) - std::ranges::count(sample.labels, no_target);
    output.add("\n");
    output.add_line(fmt::format("  {}: {}, {} labelled", sample.origin, counted(std::ssize(sample.tokens), "token"),
                                with_commas(labelled)));
    std::string text = marked_text(sample, longest_stretch);
    // A labelled line end is followed by », and stays.
    if (text.ends_with('\n')) text.pop_back();
    for (const std::string& line : split(text, '\n')) output.add_line("  | " + line);
  }
}

std::string json_string(std::string_view text) {
  std::string json;
  append_json_string(json, valid_utf8_length(text) == text.size() ? text : printable(text, 8000));
  return json;
}

std::string place_members(const Audit& audit, const Place& place) {
  const fs::path& file = audit.files()[place.file];
  std::string json = "\"file\": " + json_string(file.string());
  if (place.line > 0 && holds_sequences(file)) return json + fmt::format(", \"sequence\": {}", place.line - 1);
  if (place.line > 0) json += fmt::format(", \"line\": {}", place.line);
  if (place.record > 0) json += fmt::format(", \"record\": {}", place.record);
  return json;
}

std::string finding_as_json(const Audit& audit, const Finding& finding, const AuditSettings& settings) {
  std::string json =
      fmt::format(R"({{"kind": "{}", "fate": "{}", {})", name_of(finding.kind),
                  name_of(fate_of(finding.kind, settings.unusable)), place_members(audit, finding.place));
  if (finding.tokens > 0) json += fmt::format(R"(, "tokens_lost": {})", finding.tokens);
  if (finding.original.line > 0) json += fmt::format(R"(, "original": {{{}}})", place_members(audit, finding.original));
  return json + fmt::format(R"(, "message": {}}})", json_string(describe_finding(audit, finding, settings)));
}

/// The members "counts" and "findings". `audit` may be null.
void add_findings_as_json(const Audit* audit, const AuditSettings& settings, Output& output) {
  const std::vector<FindingKind> kinds = audit != nullptr ? kinds_found(*audit) : std::vector<FindingKind>();
  std::vector<std::string> counts(kinds.size());
  std::ranges::transform(kinds, counts.begin(), [&](FindingKind kind) {
    return fmt::format(R"("{}": {})", name_of(kind), audit->count(kind));
  });
  output.add(fmt::format(R"("counts": {{{}}}, "findings": [)", join(counts, ", ")));
  const char* separator = "\n";
  for (const FindingKind kind : kinds) {
    audit->for_each(kind, [&](const Finding& finding) {
      output.add(std::exchange(separator, ",\n") + finding_as_json(*audit, finding, settings));
    });
  }
  output.add(kinds.empty() ? "]" : "\n]");
}

std::string length_members(const Lengths& lengths) {
  std::vector<std::string> bins;
  for (const LengthBin& bin : length_bins(lengths))
    bins.push_back(fmt::format(R"({{"least": {}, "most": {}, "records": {}}})", bin.least, bin.most, bin.records));
  return fmt::format(R"("records": {}, "tokens": {}, "lengths": [{}])", lengths.records, lengths.tokens,
                     join(bins, ", "));
}

}  // namespace

void list_audit(const RunAudit& audit, const TextSink& sink) {
  Output output(sink);
  for (const SourceAudit& source : audit.sources) {
    if (source.findings) list_findings(*source.findings, audit.settings, output);
  }
  if (audit.overlaps) list_findings(*audit.overlaps, audit.settings, output);

  for (const SourceAudit& source : audit.sources) {
    output.add("\n");
    if (!source.findings) {
      output.add_line(fmt::format("{}: {}: not read", source.setting, source.name));
      continue;
    }
    const Lengths& lengths = source.findings->header().lengths;
    output.add_line(fmt::format("{}: {}: {}, {}", source.setting, source.name, counted(lengths.records, "record"),
                                counted(lengths.tokens, "token")));
    draw_histogram(lengths, output);
    list_counts(*source.findings, audit.settings, output);
  }
  if (audit.overlaps && !kinds_found(*audit.overlaps).empty()) {
    output.add("\nBetween sources\n");
    list_counts(*audit.overlaps, audit.settings, output);
  }
  list_samples(audit.samples, output);
  // A lone fault is the command's error.
  if (audit.faults.size() > 1) {
    output.add("\nFaults\n");
    for (const std::string& fault : audit.faults) output.add_line("  " + fault);
  }
  output.flush();
}

void list_audit_as_json(const RunAudit& audit, const TextSink& sink) {
  Output output(sink);
  std::vector<std::string> faults(audit.faults.size());
  std::ranges::transform(audit.faults, faults.begin(), json_string);
  output.add(fmt::format(R"({{"version": {}, "faults": [{}], "sources": [)", listing_version, join(faults, ", ")));
  const char* separator = "\n";
  for (const SourceAudit& source : audit.sources) {
    output.add(fmt::format(R"({}{{"setting": "{}", "path": {}, {}, )", std::exchange(separator, ",\n"), source.setting,
                           json_string(source.name),
                           length_members(source.findings ? source.findings->header().lengths : Lengths())));
    add_findings_as_json(source.findings.get(), audit.settings, output);
    output.add("}");
  }
  output.add("\n], \"between_sources\": {");
  add_findings_as_json(audit.overlaps.get(), audit.settings, output);
  output.add("}, \"samples\": [");
  separator = "\n";
  for (const ShownSample& sample : audit.samples) {
    output.add(fmt::format(R"({}{{"origin": {}, "text": {}, "input_ids": [{}], "labels": [{}]}})",
                           std::exchange(separator, ",\n"), json_string(sample.origin),
                           json_string(marked_text(sample)), fmt::join(sample.tokens, ", "),
                           fmt::join(sample.labels, ", ")));
  }
  output.add("]}\n");
  output.flush();
}

}  // namespace keel
