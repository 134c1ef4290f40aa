#include "base/error.h"
#include "base/text.h"
#include "tokenizer/bpe/bpe_model.h"

namespace keel::tokenizer {
namespace {

constexpr std::string_view bad_merge = "a merge must be two tokens that are in the vocabulary, both apart and joined";

// The older spelling of a merge: both tokens in one line, with a space between.
bool add_merge_line(std::string_view line, const Vocabulary& vocabulary, MergeTable& merges) {
  if (line.starts_with("#version")) return true;
  const std::size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) return false;
  return merges.add(vocabulary, line.substr(0, space), line.substr(space + 1));
}

bool add_merge(const JsonNode& merge, const Vocabulary& vocabulary, MergeTable& merges) {
  if (merge.is_text()) return add_merge_line(merge.text(), vocabulary, merges);
  const std::vector<JsonNode> pair = merge.items();
  return pair.size() == 2 && merges.add(vocabulary, pair[0].text(), pair[1].text());
}

// The oldest files give no type.
std::string_view model_type(const JsonNode& model) {
  if (model.has("type")) return model.type();
  if (model.has("merges")) return "BPE";
  if (model.has("max_input_chars_per_word")) return "WordPiece";
  return model.at("vocab").is_object() ? "WordLevel" : "Unigram";
}

BpeOptions read_options(const JsonNode& model, const Vocabulary& vocabulary) {
  BpeOptions options{.fuse_unknown = model.flag("fuse_unk", false),
                     .byte_fallback = model.flag("byte_fallback", false),
                     .ignore_merges = model.flag("ignore_merges", false)};
  if (const auto prefix = model.find("continuing_subword_prefix")) options.continuation_prefix = prefix->text();
  if (const auto suffix = model.find("end_of_word_suffix")) options.word_suffix = suffix->text();
  if (const auto unknown = model.find("unk_token")) {
    options.unknown = vocabulary.find(unknown->text());
    if (!options.unknown) options.missing_unknown = unknown->text();
  }
  return options;
}

}  // namespace

BpeDefinition read_bpe_model(const JsonNode& model) {
  if (model_type(model) != "BPE") {
    model.unsupported("model type", model_type(model), "BPE here, and any SentencePiece .model file");
  }
  if (const auto dropout = model.find("dropout"); dropout && dropout->number() != 0) {
    dropout->unsupported("BPE option", "dropout", "BPE whose dropout is null");
  }
  Vocabulary vocabulary(model.at("vocab"));
  BpeOptions options = read_options(model, vocabulary);
  MergeTable merges(vocabulary, options.continuation_prefix);
  for (const JsonNode& merge : model.at("merges").items()) {
    if (!add_merge(merge, vocabulary, merges)) merge.malformed(bad_merge);
  }
  return {std::move(vocabulary), std::move(merges), std::move(options)};
}

BpeDefinition read_bpe_files(const JsonNode& vocab, std::string_view merges_text, std::string_view merges_origin) {
  Vocabulary vocabulary(vocab);
  MergeTable merges(vocabulary, "");
  for (std::int64_t number = 1; !merges_text.empty(); ++number) {
    std::string_view line = merges_text.substr(0, merges_text.find('\n'));
    merges_text.remove_prefix(std::min(line.size() + 1, merges_text.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!line.empty() && !add_merge_line(line, vocabulary, merges)) {
      throw bad_input("{}:{}: {}. Repair the file or fetch it again.", merges_origin, number, bad_merge);
    }
  }
  return {std::move(vocabulary), std::move(merges), {}};
}

}  // namespace keel::tokenizer
