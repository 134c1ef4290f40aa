#include "train/generation.h"

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "base/text.h"
#include "data/media/pixels.h"
#include "data/media/placeholders.h"
#include "kernels/storage.h"

namespace keel {
namespace {

std::vector<TokenId> encode_prompt(const std::string& prompt, bool has_media, ModelSource& model) {
  if (valid_utf8_length(prompt) < prompt.size())
    throw bad_input("the prompt is not valid UTF-8. Check the terminal's encoding.");
  const SpecialTokens special = model.special_tokens();
  std::vector<TokenId> tokens = special.prefix;
  std::ranges::copy(has_media ? MarkingTokenizer(model.tokenizer()).encode(prompt) : model.tokenizer().encode(prompt),
                    std::back_inserter(tokens));
  // In packed training text, a document starts after an end token.
  if (tokens.empty() && special.end) tokens.push_back(*special.end);
  if (tokens.empty())
    throw bad_input("the prompt has no tokens, and the model has no token that starts a text. Give --prompt.");
  if (const TokenId largest = std::ranges::max(tokens); largest >= model.architecture().vocabulary) {
    throw bad_input(
        "the prompt has the token id {}, outside the model's vocabulary of {}. Use the model's own tokenizer.", largest,
        model.architecture().vocabulary);
  }
  return tokens;
}

/// The prompt, with the pixels of its media.
KeyedSample read_prompt(const GenerationOptions& options, ModelSource& model) {
  KeyedSample prompt;
  auto& [tokens, targets, document_starts, media, history] = prompt.sample;
  for (const std::string& path : options.videos) media.push_back({MediumKind::video, path});
  for (const std::string& path : options.images) media.push_back({MediumKind::image, path});
  const MediaFormats formats = model.media_formats();
  if (!media.empty() && formats.empty()) throw bad_input("the model takes only text. Leave out --image and --video.");
  tokens = encode_prompt(with_placeholders(options.prompt, "", media), !media.empty(), model);
  targets.assign(tokens.size(), no_target);
  document_starts = {0};
  if (const std::string fault = place_media(media, formats, tokens, targets); !fault.empty())
    throw bad_input("the prompt does not suit --image and --video: {}. Give one placeholder for each file.", fault);
  for (const Medium& medium : media) {
    Decoded decoded = decode_medium(medium.path, medium.kind, formats.at(medium.kind));
    if (!decoded.fault.empty()) throw bad_input("{}. Check --{}.", decoded.fault, name_of(medium.kind));
    prompt.pixels.push_back(std::make_shared<const Pixels>(std::move(decoded.pixels)));
  }
  return prompt;
}

std::int64_t room_for_tokens(const Architecture& architecture, std::int64_t prompt, std::int64_t wanted,
                             Reporter& reporter) {
  const std::int64_t room = architecture.max_positions - prompt;
  if (!architecture.positions_are_limited || wanted <= room) return wanted;
  const std::string fault = fmt::format("the prompt has {}, and the model {}", counted(prompt, "token"),
                                        counted(architecture.max_positions, "position"));
  if (room < 1) throw bad_input("{}. Shorten the prompt.", fault);
  reporter.warn(fmt::format("{}, so at most {} can follow.", fault, room));
  return room;
}

TokenId choose_token(const Tensor& logits, double temperature, std::uint64_t draw) {
  const Tensor scores = logits.cpu().to(at::kDouble);
  const auto best = scores.max().item<double>();
  if (!std::isfinite(best))
    throw Error(ExitStatus::diverged,
                "the model's output is not finite. Try --precision fp32, or an earlier checkpoint.");
  if (temperature == 0) return static_cast<TokenId>(scores.argmax().item<std::int64_t>());
  const Tensor cumulative = scores.sub(best).div_(temperature).exp_().cumsum_(0);
  const double threshold = unit_interval(draw) * cumulative[-1].item<double>();
  return static_cast<TokenId>(std::min(cumulative.le(threshold).sum().item<std::int64_t>(), scores.numel() - 1));
}

/// Hands on the text that follows a prompt. Tokens are decoded together, since one alone may be part of a character
/// or lose its leading space.
class TextWriter {
 public:
  TextWriter(const Tokenizer& tokenizer, std::vector<TokenId> prompt, Observer& observer)
      : tokenizer_(tokenizer), observer_(observer), tokens_(std::move(prompt)), written_(decoded().size()) {}

  void add(TokenId token) {
    tokens_.push_back(token);
    const std::string text = decoded();
    constexpr std::string_view unfinished_character = "\xEF\xBF\xBD";
    if (!text.ends_with(unfinished_character)) write(text);
  }

  void finish() { write(decoded() + "\n"); }

 private:
  std::string decoded() const { return tokenizer_.decode(tokens_, /*skip_special=*/true); }

  void write(std::string_view text) {
    if (text.size() > written_) observer_.result(text.substr(std::exchange(written_, text.size())));
  }

  const Tokenizer& tokenizer_;
  Observer& observer_;
  std::vector<TokenId> tokens_;
  std::size_t written_;
};

}  // namespace

void generate(const RankContext& context, const GenerationOptions& options) {
  const auto& [run, placement, device, world, observer, liveness] = context;
  ModelSource model(run, observer);
  const KeyedSample prompt = read_prompt(options, model);
  const std::int64_t length = std::ssize(prompt.sample.tokens);
  const std::int64_t count = room_for_tokens(model.architecture(), length, options.max_tokens, observer);
  std::vector<TokenId> stop_tokens = model.stop_tokens();
  if (const auto end = model.special_tokens().end) stop_tokens.push_back(*end);

  const std::optional weights = model.weights();
  Engine engine(build_model(model.architecture(), {}, 0), run.config, {}, world, device, nullptr, length);
  load_state(context, std::nullopt, weights, engine.state());

  KeyValueCache cache{.length = length + count};
  if (options.echo) observer.result(options.prompt);
  TextWriter writer(model.tokenizer(), prompt.sample.tokens, observer);
  MicroBatch fresh = make_micro_batch({prompt}, length, {}, 0, device.where());
  for (std::int64_t made = 0; made < count; ++made) {
    const Tensor logits = engine.next_logits(std::move(fresh), cache);
    const TokenId token =
        choose_token(logits, options.temperature, subkey(root_key(options.seed, RandomUse::sampling), made));
    if (std::ranges::count(stop_tokens, token) > 0) break;
    writer.add(token);
    fresh = make_continuation(token, length + made, device.where());
  }
  writer.finish();
}

}  // namespace keel
