#include "data/compose/split/excerpts.h"

#include <algorithm>

#include "base/error.h"

namespace keel {
namespace {

void append_stretch(const Sample& whole, Range stretch, Sample& excerpt) {
  if (stretch.empty() || stretch.begin < 0 || stretch.end > std::ssize(whole.tokens))
    throw failure("a cached split does not fit its samples. Delete the *.sides files of the token cache.");
  const std::int64_t shift = std::ssize(excerpt.tokens) - stretch.begin;
  excerpt.tokens.insert(excerpt.tokens.end(), whole.tokens.begin() + stretch.begin, whole.tokens.begin() + stretch.end);
  excerpt.targets.insert(excerpt.targets.end(), whole.targets.begin() + stretch.begin,
                         whole.targets.begin() + stretch.end);
  // Where documents are not kept apart, the last target is the first token of a record that has gone.
  if (stretch.end < std::ssize(whole.tokens) && (excerpt.targets.back() == whole.tokens[stretch.end] ||
                                                 !std::ranges::binary_search(whole.document_starts, stretch.end)))
    excerpt.targets.back() = no_target;
  for (const std::int32_t start : whole.document_starts) {
    if (start >= stretch.begin && start < stretch.end && start + shift > 0)
      excerpt.document_starts.push_back(static_cast<std::int32_t>(start + shift));
  }
  for (SideInput input : whole.side_inputs) {
    if (overlap(input.tokens, stretch).empty()) continue;
    input.tokens = {input.tokens.begin + shift, input.tokens.end + shift};
    excerpt.side_inputs.push_back(std::move(input));
  }
}

class Excerpts final : public Dataset {
 public:
  Excerpts(SharedDataset whole, std::function<std::vector<Range>(std::int64_t)> kept)
      : whole_(std::move(whole)), kept_(std::move(kept)) {}

  std::int64_t size() const override { return whole_->size(); }
  std::int64_t longest() const override { return whole_->longest(); }
  std::string fingerprint() const override { return whole_->fingerprint(); }
  SideInputBounds side_input_bounds() const override { return whole_->side_input_bounds(); }
  std::vector<TokenId> stop_tokens() const override { return whole_->stop_tokens(); }
  std::string origin(std::int64_t index) const override { return origin_of_token(index, 0); }

  std::string origin_of_token(std::int64_t index, std::int64_t position) const override {
    for (const Range& stretch : kept_(index)) {
      if (position < stretch.size()) return whole_->origin_of_token(index, stretch.begin + position);
      position -= stretch.size();
    }
    return whole_->origin_of_token(index, position);
  }

  SampleSize sample_size(std::int64_t index) const override {
    if (kept_(index).empty()) return whole_->sample_size(index);
    const std::vector<TokenId> targets = sample(index).targets;
    const auto tokens = static_cast<std::int32_t>(targets.size());
    return {tokens, tokens - static_cast<std::int32_t>(std::ranges::count(targets, no_target))};
  }

  Sample sample(std::int64_t index) const override {
    Sample whole = whole_->sample(index);
    const std::vector<Range> kept = kept_(index);
    if (kept.empty()) return whole;
    Sample excerpt{.document_starts = {0}, .history = kept.front().begin == 0 ? whole.history : 0};
    for (const Range& stretch : kept) append_stretch(whole, stretch, excerpt);
    return excerpt;
  }

 private:
  SharedDataset whole_;
  std::function<std::vector<Range>(std::int64_t)> kept_;
};

}  // namespace

std::unique_ptr<Dataset> excerpts(SharedDataset whole, std::function<std::vector<Range>(std::int64_t)> kept) {
  return std::make_unique<Excerpts>(std::move(whole), std::move(kept));
}

}  // namespace keel
