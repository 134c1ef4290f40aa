#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "tokenizer/added_vocabulary.h"
#include "tokenizer/bpe/bpe_tokenizer.h"
#include "tokenizer/loading.h"
#include "tokenizer/sentencepiece_tokenizer.h"
#include "tokenizer/tokenizer_base.h"
#include "tokenizer/tokenizer_config.h"

namespace keel {
namespace {

constexpr std::array config_names{"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"};
constexpr std::array vocabulary_names{"tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"};
constexpr std::array template_names{"chat_template.jinja", "chat_template.json"};

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

void append_existing(const fs::path& folder, std::span<const char* const> names, std::vector<fs::path>& files) {
  for (const char* name : names) {
    if (is_file(folder / name)) files.push_back(folder / name);
  }
}

// The files that hold the vocabulary, in the form that transformers prefers; none if there is no tokenizer.
std::vector<fs::path> vocabulary_in(const fs::path& folder) {
  if (is_file(folder / "tokenizer.json")) return {folder / "tokenizer.json"};
  if (is_file(folder / "tokenizer.model")) return {folder / "tokenizer.model"};
  if (is_file(folder / "vocab.json") && is_file(folder / "merges.txt"))
    return {folder / "vocab.json", folder / "merges.txt"};
  return {};
}

// A folder's settings describe its tokenizer.json or tokenizer.model, not other files that lie beside them.
std::optional<fs::path> settings_folder(const fs::path& path) {
  if (is_folder(path)) return path;
  if (path.filename() == "tokenizer.json" || path.filename() == "tokenizer.model") return path.parent_path();
  return std::nullopt;
}

tokenizer::TokenizerConfig settings_with(const fs::path& path, const std::vector<std::string>& added) {
  const auto folder = settings_folder(path);
  auto config = folder ? tokenizer::read_tokenizer_config(*folder) : tokenizer::TokenizerConfig{};
  for (const std::string& content : added) config.added_tokens.push_back({.content = content, .special = true});
  return config;
}

std::string digest_of(const std::vector<fs::path>& files, const std::vector<std::string>& added) {
  Hasher hasher;
  hasher.add_field(KEEL_VERSION);
  for (const fs::path& file : files) hasher.add_field(file.filename().string()).add_field(read_file(file));
  for (const std::string& content : added) hasher.add_field(content);
  return hasher.digest();
}

}  // namespace

Encoding tokenizer::TokenizerBase::run(std::string_view text, bool wants_ends) const {
  // Every later step reads characters unchecked.
  if (const std::size_t valid = valid_utf8_length(text); valid < text.size()) {
    throw bad_input("the text to tokenize is not UTF-8 at byte {}. Convert it to UTF-8.", valid);
  }
  TokenWriter writer(wants_ends);
  write_tokens(TextView(text), writer);
  return writer.take();
}

bool has_tokenizer(const fs::path& folder) { return !vocabulary_in(folder).empty(); }

std::unique_ptr<Tokenizer> load_tokenizer(const fs::path& path) { return load_tokenizer_with(path, {}); }

std::unique_ptr<Tokenizer> load_tokenizer_with(const fs::path& path, const std::vector<std::string>& added) {
  std::vector<fs::path> files = is_folder(path) ? vocabulary_in(path) : std::vector{path};
  if (files.empty()) {
    throw bad_input(
        "{} holds no tokenizer. Put a tokenizer.json, a SentencePiece tokenizer.model, or vocab.json and merges.txt "
        "there.",
        path.string());
  }
  const bool has_merges_file = files.size() == 2;
  const auto folder = settings_folder(path);
  if (folder) append_existing(*folder, config_names, files);
  const std::string fingerprint = digest_of(files, added);
  const tokenizer::TokenizerConfig config = settings_with(path, added);

  if (has_merges_file) return tokenizer::load_vocab_and_merges(path, config, fingerprint);
  if (files[0].extension() != ".model") return tokenizer::load_tokenizer_json(files[0], config, fingerprint);
#ifdef KEEL_WITH_SENTENCEPIECE
  return tokenizer::load_sentencepiece(files[0], config, fingerprint);
#else
  throw bad_input(
      "{} is a SentencePiece model, which this build cannot read. Use the model's tokenizer.json, or build keel with "
      "-DKEEL_WITH_SENTENCEPIECE=ON.",
      files[0].string());
#endif
}

std::vector<tokenizer::AddedToken> list_added_tokens(const fs::path& path, const std::vector<std::string>& added) {
  std::vector<tokenizer::AddedToken> tokens;
  std::set<std::string> seen;
  const auto add = [&](tokenizer::AddedToken token) {
    token.id.reset();
    if (seen.insert(token.content).second) tokens.push_back(std::move(token));
  };
  const std::vector<fs::path> files = is_folder(path) ? vocabulary_in(path) : std::vector{path};
  if (files.size() == 1 && files[0].extension() != ".model") {
    const tokenizer::JsonDocument document(read_text_file(files[0]), files[0].string());
    if (const auto listed = document.root().find("added_tokens")) {
      for (const tokenizer::JsonNode& node : listed->items()) add(tokenizer::read_added_token(node, false));
    }
  }
  std::ranges::for_each(settings_with(path, added).added_tokens, add);
  return tokens;
}

std::map<std::string, std::string> list_named_tokens(const fs::path& path) {
  return settings_with(path, {}).named_tokens;
}

std::optional<TokenId> only_id(const Tokenizer& tokenizer, const std::string& text) {
  const std::vector<TokenId> ids = tokenizer.encode(text);
  return ids.size() == 1 ? std::optional(ids[0]) : std::nullopt;
}

std::vector<fs::path> tokenizer_files(const fs::path& path) {
  std::vector<fs::path> files;
  if (is_file(path)) files.push_back(path);
  if (is_folder(path)) append_existing(path, vocabulary_names, files);
  if (const auto folder = settings_folder(path)) {
    append_existing(*folder, config_names, files);
    append_existing(*folder, template_names, files);
    std::set<fs::path> templates;
    std::error_code absent;
    for (const fs::path& file : fs::directory_iterator(*folder / additional_templates_name, absent)) {
      if (file.extension() == ".jinja" && is_file(file)) templates.insert(file);
    }
    files.insert(files.end(), templates.begin(), templates.end());
  }
  return files;
}

}  // namespace keel
