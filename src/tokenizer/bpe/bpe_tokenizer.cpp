#include "tokenizer/bpe/bpe_tokenizer.h"

#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/bpe/bpe_model.h"
#include "tokenizer/steps/decoder.h"
#include "tokenizer/steps/normalizer.h"
#include "tokenizer/steps/post_processor.h"
#include "tokenizer/steps/pre_tokenizer.h"
#include "tokenizer/tokenizer_base.h"

namespace keel::tokenizer {
namespace {

// vocab.json and merges.txt leave the rest of the pipeline to the tokenizer's class.
constexpr std::string_view gpt2_pipeline = R"({{
  "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}},
  "decoder": {{"type": "ByteLevel"}}}})";
// Its second argument is the characters that words are made of.
constexpr std::string_view qwen_pipeline =
    R"json({{
  "normalizer": {{"type": "NFC"}},
  "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
    {{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": )json"
    R"json("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{{L}}\\p{{N}}]?[{1}]+|\\p{{N}}|)json"
    R"json( ?[^\\s{1}\\p{{N}}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}}}},
    {{"type": "ByteLevel", "add_prefix_space": {0}, "use_regex": false}}]}},
  "decoder": {{"type": "ByteLevel"}}}})json";

/// The pipeline of the `tokenizers` library: added tokens, normalizer, added tokens again, pre-tokenizer, model.
class BpeTokenizer final : public TokenizerBase {
 public:
  BpeTokenizer(const JsonNode& pipeline, BpeDefinition model, const TokenizerConfig& config,
               const std::string& fingerprint)
      : TokenizerBase(fingerprint),
        normalizer_(pipeline.find("normalizer")),
        pre_tokenizer_(pipeline.find("pre_tokenizer")),
        decoder_(pipeline.find("decoder")),
        model_(std::move(model), pre_tokenizer_.yields_bytes()),
        next_id_(model_.vocabulary().size()) {
    if (const auto listed = pipeline.find("added_tokens")) {
      for (const JsonNode& node : listed->items()) add_token(read_added_token(node, false));
    }
    for (const AddedToken& token : config.added_tokens) {
      if (!added_ids_.contains(token.content)) add_token(token);
    }
    // The old GPT-2 folders name no tokens at all.
    const bool is_bare = !pipeline.has("model");
    if (is_bare && model_.vocabulary().find("<|endoftext|>") && !added_ids_.contains("<|endoftext|>")) {
      add_token({.content = "<|endoftext|>", .special = true});
    }

    SpecialTokens special = configured_special_tokens(config, [this](const std::string& content) {
      const auto added = added_ids_.find(content);
      return added == added_ids_.end() ? std::nullopt : std::optional(added->second);
    });
    // Given a tokenizer.json, transformers 5 heeds its post-processor and not add_bos_token or add_eos_token.
    if (!is_bare) {
      const SpecialTokens around = read_post_processor(pipeline.find("post_processor"));
      special = {around.prefix, around.suffix, special.end};
    }
    set_special_tokens(std::move(special));
  }

  std::string decode(std::span<const TokenId> ids, bool skip_special) const override {
    Decoder::Tokens tokens;
    for (const TokenId id : ids) {
      const auto added = added_spellings_.find(id);
      const std::string* token = added == added_spellings_.end() ? model_.vocabulary().spelling(id) : &added->second;
      if (token != nullptr && !(skip_special && special_spellings_.contains(*token))) tokens.push_back(*token);
    }
    return decoder_.decode(std::move(tokens));
  }

  std::int64_t vocabulary_size() const override { return std::max(next_id_, model_.vocabulary().id_limit()); }

 private:
  // Like the library, this numbers new tokens in the order given and disregards the ids written beside them.
  void add_token(AddedToken token) {
    if (token.content.empty()) return;
    const auto known = added_ids_.find(token.content);
    token.id = known == added_ids_.end() ? model_.vocabulary().find(token.content) : known->second;
    if (!token.id) token.id = next_id_++;
    added_ids_[token.content] = *token.id;
    if (token.special) special_spellings_.insert(token.content);
    if (token.normalized) {
      TextBuffer storage;
      token.content = std::string(normalizer_.apply(TextView(token.content), storage).text());
    }
    added_spellings_[*token.id] = token.content;
    (token.normalized ? normalized_finder_ : raw_finder_).add(token);
  }

  void write_tokens(const TextView& text, TokenWriter& writer) const override {
    std::vector<Symbol> symbols;
    const AddedTokenFinder::TakeToken take_token = [&](TokenId id, std::size_t end) { writer.add(id, end); };
    const PreTokenizer::Sink take_word = [&](const TextView& word) {
      model_.encode(word.text(), symbols, [&](std::span<const Symbol> tokens) {
        for (const Symbol& token : tokens) writer.add(token.id, word, token.end);
      });
    };
    const auto take_normalized = [&](const TextView& piece) { pre_tokenizer_.split(piece, take_word); };
    const auto take_raw = [&](const TextView& piece) {
      TextBuffer storage;
      normalized_finder_.split(normalizer_.apply(piece, storage), take_normalized, take_token);
    };
    raw_finder_.split(text, take_raw, take_token);
  }

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Decoder decoder_;
  BpeModel model_;
  TokenId next_id_;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;
  std::unordered_map<std::string, TokenId> added_ids_;
  std::unordered_map<TokenId, std::string> added_spellings_;
  std::unordered_set<std::string> special_spellings_;
};

// Without a class, transformers goes by the model's type.
std::string tokenizer_kind(const fs::path& folder, const TokenizerConfig& config) {
  const fs::path model_config = folder / "config.json";
  std::error_code ignored;
  if (!config.tokenizer_class.empty()) return config.tokenizer_class;
  if (!fs::exists(model_config, ignored)) return "gpt2";
  return std::string(JsonDocument(read_text_file(model_config), model_config.string()).root().at("model_type").text());
}

std::string implied_pipeline(const fs::path& folder, const TokenizerConfig& config) {
  const std::string kind = tokenizer_kind(folder, config);
  const bool adds_space = config.adds_prefix_space.value_or(false);
  if (kind == "gpt2" || kind.starts_with("GPT2Tokenizer")) return fmt::format(gpt2_pipeline, adds_space);
  if (kind.starts_with("qwen3_5") || kind.starts_with("Qwen3_5Tokenizer"))
    return fmt::format(qwen_pipeline, adds_space, R"(\\p{L}\\p{M})");
  if (kind.starts_with("qwen") || kind.starts_with("Qwen2Tokenizer"))
    return fmt::format(qwen_pipeline, adds_space, R"(\\p{L})");
  throw bad_input(
      "{}: vocab.json and merges.txt alone are supported for GPT-2 and Qwen, not for \"{}\". Save the tokenizer "
      "with transformers, which writes a tokenizer.json.",
      folder.string(), printable(kind));
}

}  // namespace

std::unique_ptr<Tokenizer> load_tokenizer_json(const fs::path& file, const TokenizerConfig& config,
                                               const std::string& fingerprint) {
  const JsonDocument document(read_text_file(file), file.string());
  const JsonNode root = document.root();
  if (const auto version = root.find("version"); version && version->text() != "1.0") {
    version->unsupported("format version", version->text(), "1.0");
  }
  return std::make_unique<BpeTokenizer>(root, read_bpe_model(root.at("model")), config, fingerprint);
}

std::unique_ptr<Tokenizer> load_vocab_and_merges(const fs::path& folder, const TokenizerConfig& config,
                                                 const std::string& fingerprint) {
  const std::string pipeline = implied_pipeline(folder, config);
  const fs::path merges = folder / "merges.txt";
  const JsonDocument vocab(read_text_file(folder / "vocab.json"), (folder / "vocab.json").string());
  return std::make_unique<BpeTokenizer>(JsonDocument(pipeline, folder.string()).root(),
                                        read_bpe_files(vocab.root(), read_text_file(merges), merges.string()), config,
                                        Hasher().add_field(fingerprint).add_field(pipeline).digest());
}

}  // namespace keel::tokenizer
