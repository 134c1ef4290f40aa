#pragma once

#include <functional>
#include <map>
#include <memory>

#include "data/dataset.h"
#include "data/dataset_options.h"

// How a model declares the files that it takes beside tokens. Nothing between its loader and its block knows what they
// hold.
namespace keel {

/// A file, ready for the block that reads it. It is plain host memory: a tensor would come from the training step's
/// pool, at times that no plan can know.
struct SideData {
  virtual ~SideData() = default;
};

struct LoadedInput {
  std::shared_ptr<const SideData> data;
  std::int64_t tokens = 0;         ///< That stand for it.
  std::int64_t working_bytes = 0;  ///< About the most memory that loading it took.
  std::string fault;               ///< If the file is of no use: a phrase such as "is cut short".
  std::vector<TokenGrid> grids;    ///< If its tokens have places. Their `first` is not set.
  /// If there are any, each grid stands after its own, and between the type's `brackets`.
  std::vector<std::string> captions;

  /// Whether it has the features that the input asks for.
  bool suits(const SideInput& input) const;
};

struct SideInputLoader {
  /// It is given a file that exists. Threads may call it at once.
  std::function<LoadedInput(const std::string& path)> load;
  /// Stands for all but the file that decides `tokens` and `fault`. It is a part of the token cache's key.
  std::string fingerprint;
};

/// How a model's prompts show a file.
struct Spelling {
  std::string separator = "\n";  ///< Follows the placeholder of a message's part, and one that keel adds.
  /// What the model's chat template prints for such a part, then any shorter form. In a text, each counts as the
  /// placeholder.
  std::vector<std::string> own_placeholders;
  std::optional<std::pair<TokenId, TokenId>> brackets;  ///< They stand around the file's tokens.
};

/// One of an Architecture's `side_inputs`.
struct SideInputType {
  std::string modality;
  std::optional<std::int64_t> token_id;  ///< Of its placeholder, in records of token ids.
  std::int64_t most_tokens = 0;          ///< That stand for one file.
  bool has_grids = false;                ///< Its files' tokens have places, and their number varies.
  Spelling spelling;
  /// What the block is given in a rehearsal, for a file of that many tokens. It may be null if the block can do
  /// without.
  std::shared_ptr<const SideData> stand_in;

  /// The most host memory that the loaded files of a sample of that length take.
  std::function<std::int64_t(std::int64_t tokens)> sample_bytes;
  /// What a rank that has any files takes beside: the decoder's libraries, and the block's buffers on the host.
  std::int64_t fixed_bytes = 0;

  /// The files that hold its processor's settings, of which a model may have any or none.
  std::vector<std::string> processor_files;
  /// Optional. The folder or hub id that has those in the model's stead, if the run takes a tower from there.
  std::function<std::optional<std::string>(const ModelConfig&)> processor_source;
  /// `folder` has those files. It is empty for a model that has no folder. There is no `seq_length` for a prompt.
  std::function<SideInputLoader(const fs::path& folder, const DataConfig&)> make_loader;
  /// Optional. The names and texts of the files that go with an export. A run that reads no text has no tokenizer.
  std::function<std::map<std::string, std::string>(const fs::path& folder, const DataConfig&, const Tokenizer*)>
      export_files;
};

/// A SideInputType, set up for one run.
class SideInputReader {
 public:
  SideInputReader(std::shared_ptr<const SideInputType> type, const fs::path& processor_folder, const DataConfig& data);

  const SideInputType& type() const { return *type_; }
  /// Where paths start, if the run says.
  const std::optional<std::string>& folder() const { return folder_; }
  const std::string& fingerprint() const { return loader_.fingerprint; }
  /// Here a fault is a sentence that names the file, without its full stop. Threads may call it at once.
  LoadedInput load(const std::string& path) const;

 private:
  std::shared_ptr<const SideInputType> type_;
  SideInputLoader loader_;
  std::optional<std::string> folder_;
};

/// Null if the model does not take that modality.
const SideInputReader* find_reader(const SideInputReaders& readers, std::string_view modality);

/// Such as "the model takes only text", for one that lacks that reader.
std::string describe_what_is_taken(const SideInputReaders& readers);

}  // namespace keel
