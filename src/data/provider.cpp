#include "data/provider.h"

#include "data/audited_dataset.h"
#include "data/foreign_samples.h"

namespace keel {
namespace {

class FunctionDataset final : public Dataset {
 public:
  FunctionDataset(const DataRequest& request, std::int64_t size, std::function<Sample(std::int64_t)> sample)
      : path_(request.source.path), sample_(std::move(sample)) {
    const SampleLimits limits{request.options.seq_length, request.options.vocabulary};
    Hasher hasher;
    for (std::int64_t index = 0; index < std::min(size, request.source.max_samples.value_or(size)); ++index) {
      const Sample read = sample_(index);
      sizes_.push_back(check_sample(read, limits, [&] { return FunctionDataset::origin(index); }));
      longest_ = std::max<std::int64_t>(longest_, sizes_.back().tokens);
      add_sample_to(hasher, read);
    }
    fingerprint_ = hasher.digest();
  }

  std::int64_t size() const override { return std::ssize(sizes_); }
  SampleSize sample_size(std::int64_t index) const override { return sizes_[index]; }
  Sample sample(std::int64_t index) const override { return sample_(index); }
  std::int64_t longest() const override { return longest_; }
  std::string origin(std::int64_t index) const override { return fmt::format("{}, sample {}", path_, index); }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  std::string path_;
  std::function<Sample(std::int64_t)> sample_;
  std::vector<SampleSize> sizes_;
  std::int64_t longest_ = 0;
  std::string fingerprint_;
};

}  // namespace

void add_built_in_providers(Registry& registry) {
  const auto open = [](const DataRequest& request) {
    return open_dataset(request.source, request.options, request.reporter, request.audit);
  };
  registry.add(DataConfig().provider, DatasetProvider{open});
}

Sample next_token_sample(std::vector<TokenId> tokens) {
  std::vector<TokenId> targets(tokens.size(), no_target);
  if (!tokens.empty()) std::copy(tokens.begin() + 1, tokens.end(), targets.begin());
  return {.tokens = std::move(tokens), .targets = std::move(targets), .document_starts = {0}};
}

std::unique_ptr<Dataset> make_dataset(const DataRequest& request, std::int64_t size,
                                      std::function<Sample(std::int64_t)> sample) {
  return std::make_unique<FunctionDataset>(request, size, std::move(sample));
}

}  // namespace keel
