#include "data/sample_builder.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/text.h"

namespace keel {
namespace {

/// Whole records are packed in groups of this many, as in LLaMA-Factory, unless they are very long.
constexpr std::size_t most_held_records = 1000;
constexpr std::size_t most_held_tokens = 16 << 20;

bool any_label(std::span<const TokenId> labels) {
  return std::ranges::any_of(labels, [](TokenId id) { return id != no_target; });
}

}  // namespace

SampleBuilder::SampleBuilder(std::string name, std::span<const fs::path> files, const DatasetOptions& options,
                             bool pack, TokenCacheWriter& writer)
    : name_(std::move(name)), files_(files), options_(options), writer_(writer), summary_{.packed = pack ? 1 : 0} {
  clear();
}

void SampleBuilder::add(const Document& document) {
  empty_answer_ = document.empty_answer && (document.first_piece || empty_answer_);
  if (document.lost_system) summary_.lost_system.add(document.place);
  if (summary_.packed != 0 && !options_.pack_whole) {
    add_packed(document);
  } else {
    add_unpacked(document);
  }
}

void SampleBuilder::add_packed(const Document& document) {
  if (document.first_piece && document.last_piece) {
    // A document's first token is a target only where the one before may predict it.
    const std::size_t unreachable = options_.isolate_documents && !document.labels.empty() ? 1 : 0;
    const bool has_target = any_label(std::span(document.labels).subspan(unreachable));
    if (!admit(document.place, !document.tokens.empty(), has_target, document.truncated)) return;
    if (document.truncated) summary_.truncated.add(document.place);
  } else if (document.last_piece && empty_answer_) {
    throw bad_input("{} holds only white space. Give a file of text or records.", files_[document.place.file].string());
  }
  for (std::size_t from = 0; from < document.tokens.size();) {
    if (open_.tokens.empty()) {
      open_place_ = document.place;
      open_place_.line += std::ranges::upper_bound(document.line_starts, from) - document.line_starts.begin();
    } else if (options_.isolate_documents && document.first_piece) {
      open_.document_starts.push_back(static_cast<std::int32_t>(open_.tokens.size()));
    }
    from += fill(document, from);
    if (std::ssize(open_.tokens) == options_.seq_length) emit();
  }
}

void SampleBuilder::add_unpacked(const Document& document) {
  if (document.first_piece) {
    open_place_ = document.place;
    open_first_label_ = document.labels.empty() ? no_target : document.labels.front();
  }
  if (fill(document, 0) < document.tokens.size() || document.truncated) overflowed_ = true;
  if (!document.last_piece) return;
  if (!admit(open_place_, !open_.tokens.empty(), any_label(open_.targets), overflowed_)) {
    clear();
    return;
  }
  if (overflowed_) summary_.truncated.add(open_place_);
  if (summary_.packed != 0) {
    hold();
  } else {
    emit();
  }
}

void SampleBuilder::hold() {
  held_tokens_ += open_.tokens.size();
  held_.emplace(open_.tokens.size(), Held{open_, open_place_, open_first_label_});
  clear();
  if (held_.size() == most_held_records || held_tokens_ >= most_held_tokens) pack_held();
}

void SampleBuilder::pack_held() {
  while (!held_.empty()) {
    const auto too_long = held_.upper_bound(options_.seq_length - open_.tokens.size());
    if (too_long == held_.begin()) {
      emit();
      continue;
    }
    const Held longest = std::move(held_.extract(std::prev(too_long)).mapped());
    if (open_.tokens.empty()) {
      open_place_ = longest.place;
    } else if (options_.isolate_documents) {
      open_.document_starts.push_back(static_cast<std::int32_t>(open_.tokens.size()));
    } else {
      open_.targets.back() = longest.first_label;
    }
    open_.tokens.insert(open_.tokens.end(), longest.sample.tokens.begin(), longest.sample.tokens.end());
    open_.targets.insert(open_.targets.end(), longest.sample.targets.begin(), longest.sample.targets.end());
  }
  if (!open_.tokens.empty()) emit();
  held_tokens_ = 0;
}

bool SampleBuilder::admit(Place place, bool has_tokens, bool has_target, bool truncated) {
  if (has_target && !empty_answer_) return true;
  if (options_.unusable == Unusable::keep && has_tokens) return true;
  if (options_.unusable == Unusable::refuse) {
    std::string problem = "the record has no labelled token to predict. Correct or remove it";
    if (truncated) {
      problem = fmt::format("the record has no labelled token among its first {}. Shorten it, raise data.seq_length",
                            options_.seq_length);
    }
    if (empty_answer_)
      problem = "the record's text is empty, or one of its answers is. Fill it in or remove the record";
    throw broken_record(files_[place.file], place, problem + ", or set data.unusable to skip.");
  }
  summary_.skipped.add(place);
  return false;
}

std::size_t SampleBuilder::fill(const Document& document, std::size_t from) {
  const std::size_t held = open_.tokens.size();
  const std::size_t count = std::min<std::size_t>(document.tokens.size() - from, options_.seq_length - held);
  if (count == 0) return 0;
  const TokenId* tokens = document.tokens.data() + from;
  const TokenId* labels = document.labels.data() + from;
  open_.tokens.insert(open_.tokens.end(), tokens, tokens + count);
  if (std::cmp_not_equal(open_.document_starts.back(), held)) open_.targets.back() = labels[0];
  open_.targets.insert(open_.targets.end(), labels + 1, labels + count);
  open_.targets.push_back(no_target);
  return count;
}

void SampleBuilder::emit() {
  writer_.add(open_, open_place_);
  clear();
}

void SampleBuilder::clear() {
  open_.tokens.clear();
  open_.targets.clear();
  open_.document_starts.assign(1, 0);
  overflowed_ = false;
}

ReadingSummary SampleBuilder::finish() {
  if (options_.pack_whole) pack_held();
  if (!open_.tokens.empty() && (options_.keep_packed_tail || writer_.samples() == 0)) emit();
  summary_.dropped_tail = std::ssize(open_.tokens);
  if (writer_.samples() > 0) return summary_;
  if (summary_.skipped.count == 0) throw bad_input("{} is empty. Give a file of text or records.", name_);
  const Place first = summary_.skipped.first.front();
  throw broken_record(
      files_[first.file], first,
      fmt::format("the data has no usable sample: in all {}, the text or an answer is empty, or none of "
                  "the first {} tokens is labelled. Check the records and data.seq_length.",
                  counted(summary_.skipped.count, "record"), options_.seq_length));
}

}  // namespace keel
