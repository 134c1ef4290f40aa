#pragma once

#include <numeric>

#include "data/compose/cached_index.h"
#include "data/data_fixture.h"
#include "data/megatron/token_files.h"
#include "data/run_data.h"
#include "support/providers.h"

namespace keel::testing {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Settings = std::vector<std::string>;

inline Ids counting(TokenId first, TokenId count, TokenId stride = 1) {
  Ids ids;
  for (TokenId i = 0; i < count; ++i) ids.push_back(first + i * stride);
  return ids;
}

/// The first token of every sample.
inline Ids heads(const Dataset& dataset) {
  Ids ids;
  for (std::int64_t i = 0; i < dataset.size(); ++i) ids.push_back(dataset.sample(i).tokens.front());
  return ids;
}

class RunDataTest : public DataTest {
 protected:
  /// A later setting replaces an earlier one. "@" stands for the scratch folder.
  RunFile run_of(const Settings& settings) {
    RunFile run = run_from_overrides({"train.global_batch=1", "data.cache_dir=" + path("cache")});
    run.registry = provider_registry();
    for (std::string setting : settings) {
      for (std::size_t at = 0; (at = setting.find('@')) != std::string::npos;) setting.replace(at, 1, path(""));
      apply_overrides(run, {setting});
    }
    options.seq_length = run.config.data.seq_length.value_or(8);
    reporter = {};
    return run;
  }

  RunData open_run(const Settings& settings, DataUse use = DataUse::train) {
    const RunFile run = run_of(settings);
    return open_run_data(run, use, options, reporter);
  }

  std::string run_refusal(const Settings& settings) {
    return error_of([&] { open_run(settings); });
  }

  std::string fingerprint(const Settings& settings) { return open_run(settings).train->fingerprint(); }
  std::string path(const std::string& name) const { return folder.path() / name; }

  /// An index with a document for each sequence.
  static std::string index_of(const Ids& lengths, const std::vector<std::int64_t>& offsets, megatron::IdType type) {
    std::vector<std::int64_t> bounds(lengths.size() + 1);
    std::iota(bounds.begin(), bounds.end(), 0);
    return megatron::index_header(type, std::ssize(lengths), std::ssize(lengths))
        .append(bytes_of_array(lengths))
        .append(bytes_of_array(offsets))
        .append(bytes_of_array(bounds));
  }

  /// Sequence s has 7s mod 11 tokens, and the ids count up from `first`.
  template <typename Id = std::uint16_t>
  void write_corpus(const std::string& name, int sequences, TokenId first = 0,
                    megatron::IdType type = megatron::IdType::u16) {
    Ids lengths;
    std::vector<std::int64_t> offsets;
    std::vector<Id> ids;
    for (int sequence = 0; sequence < sequences; ++sequence) {
      offsets.push_back(ids.size() * sizeof(Id));
      lengths.push_back(7 * sequence % 11);
      for (int i = 0; i < lengths.back(); ++i) ids.push_back(first++);
    }
    folder.write(name + ".idx", index_of(lengths, offsets, type));
    folder.write(name + ".bin", bytes_of_array(ids));
  }
};

}  // namespace keel::testing
