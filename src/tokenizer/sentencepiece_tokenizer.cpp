#include "tokenizer/sentencepiece_tokenizer.h"

#include <sentencepiece_processor.h>

#include <cstdint>
#include <limits>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "tokenizer/added_tokens.h"
#include "tokenizer/tokenizer_base.h"

namespace keel::tokenizer {
namespace {

using Processor = sentencepiece::SentencePieceProcessor;

// The protobuf encoding of normalizer_spec { add_dummy_prefix: false }. Appended to a model, it overrides that field.
constexpr std::string_view without_dummy_prefix("\x1A\x02\x18\x00", 4);

class SentencePieceTokenizer final : public TokenizerBase {
 public:
  SentencePieceTokenizer(const fs::path& file, const TokenizerConfig& config, const std::string& fingerprint)
      : TokenizerBase(fingerprint), file_(file.string()) {
    const std::string model = read_file(file);
    const std::string unprefixed = model + std::string(without_dummy_prefix);
    const bool adds_space = config.adds_prefix_space.value_or(true);
    load(opening_, adds_space ? model : unprefixed);
    if (!config.added_tokens.empty()) load(following_, adds_space && config.legacy ? model : unprefixed);
    add_tokens(config.added_tokens);
    trims_spaces_ = opening_.EncodeAsIds(" ").empty();

    SpecialTokens special = configured_special_tokens(config, [this](const std::string& name) { return find(name); });
    if (!config.end_token && opening_.eos_id() >= 0) special.end = opening_.eos_id();
    set_special_tokens(std::move(special));
  }

  std::string decode(std::span<const TokenId> ids, bool skip_special) const override {
    std::string text;
    std::vector<int> run;
    const Processor* processor = &opening_;
    const auto finish_run = [&] {
      std::string decoded;
      check(processor->Decode(run, &decoded));
      const bool follows_token = processor == &following_ && !run.empty();
      if (trims_spaces_ && follows_token && processor->IdToPiece(run[0]).starts_with("▁")) text += ' ';
      text += decoded;
      run.clear();
    };
    for (const TokenId id : ids) {
      const auto added = added_.find(id);
      if (added == added_.end()) {
        if (id >= 0 && id < opening_.GetPieceSize()) run.push_back(id);
      } else if (!skip_special || !added->second.special) {
        finish_run();
        text += added->second.content;
        processor = &following_;
      }
    }
    finish_run();
    return repair_utf8(text);
  }

  std::int64_t vocabulary_size() const override {
    return std::max<std::int64_t>(opening_.GetPieceSize(), added_.empty() ? 0 : added_.rbegin()->first + 1LL);
  }

 private:
  void load(Processor& processor, const std::string& model) const {
    if (processor.LoadFromSerializedProto(model).ok()) return;
    throw bad_input(
        "{} is not a SentencePiece model. Fetch it again, or use the model's tokenizer.json: Llama 3's "
        "tokenizer.model, for one, is in another format.",
        file_);
  }

  template <typename Status>
  void check(const Status& status) const {
    if (status.ok()) return;
    throw bad_input("{}: SentencePiece failed: {}. Fetch the file again.", file_, printable(status.ToString(), 200));
  }

  std::optional<TokenId> find_piece(const std::string& content) const {
    const int id = opening_.PieceToId(content);
    return opening_.IdToPiece(id) == content ? std::optional(id) : std::nullopt;
  }

  std::optional<TokenId> find(const std::string& content) const {
    for (const auto& [id, token] : added_) {
      if (token.content == content) return id;
    }
    return find_piece(content);
  }

  void add_tokens(const std::vector<AddedToken>& tokens) {
    TokenId last_id = opening_.GetPieceSize() - 1;
    for (AddedToken token : tokens) {
      if (!token.id) token.id = find_piece(token.content);
      if (!token.id && last_id == std::numeric_limits<TokenId>::max()) {
        throw bad_input("{}: no id is left for \"{}\". Correct the ids of the added tokens.", file_,
                        printable(token.content));
      }
      if (!token.id) token.id = last_id + 1;
      last_id = std::max(last_id, *token.id);
      finder_.add(token);
      added_[*token.id] = token;
    }
  }

  void write_tokens(const TextView& text, TokenWriter& writer) const override {
    finder_.split(
        text, [&](const TextView& piece) { write_piece(piece, writer); },
        [&](TokenId id, std::size_t end) { writer.add(id, end); });
  }

  void write_piece(const TextView& text, TokenWriter& writer) const {
    const bool needs_space = text.origin(0).is_first || (trims_spaces_ && text.text().starts_with(' '));
    const Processor& processor = needs_space ? opening_ : following_;
    sentencepiece::ImmutableSentencePieceText encoded;
    check(processor.Encode(text.text(), encoded.mutable_proto()));
    for (std::size_t i = 0; i < encoded.pieces_size(); ++i) {
      const auto piece = encoded.pieces(static_cast<int>(i));
      // The leading space and all but the last byte of a character cover nothing; they go with what follows.
      const std::size_t end = std::max(piece.end(), piece.begin() + 1);
      writer.add(static_cast<TokenId>(piece.id()), text, std::min(end, text.size()));
    }
  }

  std::string file_;
  Processor opening_;    ///< For the start of a text.
  Processor following_;  ///< For text after an added token.
  /// The model drops leading spaces, so one after an added token has to be put back.
  bool trims_spaces_ = false;
  AddedTokenFinder finder_;
  std::map<TokenId, AddedToken> added_;
};

}  // namespace

std::unique_ptr<Tokenizer> load_sentencepiece(const fs::path& file, const TokenizerConfig& config,
                                              const std::string& fingerprint) {
  return std::make_unique<SentencePieceTokenizer>(file, config, fingerprint);
}

}  // namespace keel::tokenizer
