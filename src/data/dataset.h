#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/numbers.h"
#include "base/reporter.h"
#include "config/run_config.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// The target of a token after which nothing is predicted.
constexpr TokenId no_target = -100;

/// A file whose features the model reads in the place of some of a sample's tokens.
struct SideInput {
  std::string modality;  ///< Its name.
  std::string path;
  Range tokens;              ///< Those that stand for it. Truncation may have taken the last ones.
  std::uint64_t digest = 0;  ///< Of the file.
};

class SideInputReader;
/// One for each modality that the model takes.
using SideInputReaders = std::vector<std::shared_ptr<const SideInputReader>>;

struct Sample {
  std::vector<TokenId> tokens;
  /// What the model should predict after each token, or `no_target`: the labels, already shifted.
  std::vector<TokenId> targets;
  /// Where attention and positions start afresh, ascending, 0 first. One entry unless documents are isolated.
  std::vector<std::int32_t> document_starts;
  std::vector<SideInput> side_inputs;
  /// In a stream's window, how many tokens of its first document lie in the window before.
  std::int32_t history = 0;
  /// Numbers for the training method, by name: one for each member of the group, or one for each token.
  std::map<std::string, std::vector<float>> columns;
};

struct SampleSize {
  std::int32_t tokens = 0;
  std::int32_t targets = 0;  ///< Those other than `no_target`.
};

/// In place of a number of targets that only reading the sample would tell.
constexpr std::int32_t uncounted_targets = -1;

/// Samples in a fixed order. Each has between 1 and seq_length tokens.
class Dataset {
 public:
  virtual ~Dataset() = default;
  virtual std::int64_t size() const = 0;
  virtual SampleSize sample_size(std::int64_t index) const = 0;
  /// Cheap, as every rank asks it of the whole global batch. If sample_size() is not, this gives `uncounted_targets`,
  /// and only the ranks that train on the sample count them.
  virtual SampleSize quick_size(std::int64_t index) const { return sample_size(index); }
  virtual Sample sample(std::int64_t index) const = 0;
  /// The tokens in the longest sample.
  virtual std::int64_t longest() const = 0;
  /// Where the sample starts, as "file:line".
  virtual std::string origin(std::int64_t index) const = 0;
  /// Likewise for the record that holds the token at `position`, as a sample may join several. It may be slow.
  virtual std::string origin_of_token(std::int64_t index, std::int64_t /*position*/) const { return origin(index); }
  /// A digest of the samples. It does not depend on where the files are or how they are spelt.
  virtual std::string fingerprint() const = 0;
  /// About the most memory that decoding one of its side inputs takes; 0 if it has none.
  virtual std::int64_t decoding_bytes() const { return 0; }
  /// The tokens that end its answers, or texts that bring their own, at which the trained model must stop.
  virtual std::vector<TokenId> stop_tokens() const { return {}; }
};

struct DatasetOptions {
  std::int64_t seq_length = 0;
  std::int64_t vocabulary = 0;  ///< The model's. Any id outside it is an error.
  std::optional<bool> pack;     ///< By default, only plain text and {"text"} records are packed.
  bool isolate_documents = false;
  /// Whether tokens left over after the last full packed sample form a short one, as evaluation wants.
  bool keep_packed_tail = false;
  /// For a model with memory: the records form one text, cut into windows that continue each other.
  bool in_streams = false;
  Unusable unusable = Unusable::skip;
  /// Called only if the file holds text. It throws if the model has no tokenizer.
  std::function<const Tokenizer&()> tokenizer;
  /// The model's end token, for a tokenizer that names none.
  std::optional<TokenId> fallback_end_token;
  SideInputReaders side_inputs;
  fs::path cache_folder;
  int threads = 1;
  std::uint64_t seed = 0;  ///< For a source's `num_samples`.

  // See the settings of these names.
  bool pack_whole = false;
  bool restart_positions = false;
  std::optional<std::string> end_token;
  TemplateConfig chat_template;
  ConfigFields template_kwargs;
  std::optional<std::string> system;
  bool train_on_prompt = false;
  bool whole_conversations = false;
  bool last_answer_only = false;
  Truncation truncate = Truncation::end;
  /// Where the tokenizer's files are, and with them the model's chat template. Called only for conversations.
  std::function<fs::path()> tokenizer_path;
};

/// Checks and tokenises every record into the token cache, unless it is there, and maps it. Processes may
/// call it at once on one file.
std::unique_ptr<Dataset> open_dataset(const fs::path& file, const DatasetOptions& options, Reporter& reporter);

/// The records of all the source's files, as one dataset. Its weight is not read here.
std::unique_ptr<Dataset> open_dataset(const DataSource& source, const DatasetOptions& options, Reporter& reporter);

}  // namespace keel
