#include "train/guards/reports.h"

#include <ranges>

#include "base/text.h"

namespace keel {
namespace {

constexpr std::int64_t records_in_a_message = 3;
constexpr std::int64_t records_in_the_log = 100;

bool is_in_embedding(const Fault& fault) { return fault.block == 0 && fault.pass == Direction::forward; }

}  // namespace

Incident IncidentWriter::non_finite(std::int64_t step, bool loss_is_finite, const std::optional<Fault>& fault,
                                    std::int64_t batch_size) const {
  return placed(step, "non_finite",
                fmt::format("update {} is skipped: its {} is not finite.", step, loss_is_finite ? "gradient" : "loss"),
                fault,
                fault ? advice_for(*fault, batch_size)
                      : "A replay of the batch was finite, so suspect a device, its memory or the network.");
}

Incident IncidentWriter::stuck_scale(std::int64_t step, double scale, const std::optional<Fault>& fault) const {
  return placed(step, "overflow",
                fmt::format("update {} is skipped: its gradient overflows fp16 at a loss scale of {}.", step, scale),
                fault,
                config_.loss_scaling.fixed > 0 ? "Lower loss_scaling.static, or set it to 0 for a dynamic scale."
                                               : "Lower loss_scaling.minimum.");
}

Incident IncidentWriter::sliding_scale(std::int64_t step, double from, double to,
                                       const std::optional<Fault>& fault) const {
  return placed(step, "sliding_scale",
                fmt::format("the loss scale keeps sliding: by update {} it fell from {} to {}, as gradients overflow "
                            "fp16.",
                            step, from, to),
                fault,
                "Small gradients are lost at a low scale. Lower optimizer.lr, raise schedule.warmup, or set "
                "train.precision=bf16.");
}

Incident IncidentWriter::spike(std::int64_t step, double norm, double usual, const GradientShare& largest) const {
  const std::string& block = blocks_of(0)[largest.block].name;
  const char* remedy = config_.optimizer.clip > 0
                           ? "The update is clipped. If spikes recur, lower optimizer.lr or raise schedule.warmup."
                           : "Nothing limits the update: set optimizer.clip.";
  return {.step = step,
          .kind = "gradient_spike",
          .event = fmt::format("update {} has a gradient spike: its norm is {:.3g}, and {:.3g} is usual.", step, norm,
                               usual),
          .finding = fmt::format("`{}` holds {:.0f}% of its square, mostly in {}. {}", block, 100 * largest.share,
                                 largest.tensor, remedy),
          .block = block};
}

Incident IncidentWriter::placed(std::int64_t step, const char* kind, const std::string& event,
                                const std::optional<Fault>& fault, const std::string& advice) const {
  Incident incident{.step = step, .kind = kind, .event = event};
  if (fault) {
    incident.block = blocks_of(fault->model)[fault->block].name;
    incident.pass = fault->pass == Direction::forward ? "forward" : "backward";
    for (const Fault::Token& token : fault->tokens | std::views::take(records_in_the_log))
      incident.records.push_back(origin_of(token, *fault));
    incident.finding = fmt::format("That starts in the {} pass of `{}`", incident.pass, incident.block);
    if (!fault->tokens.empty()) incident.finding += ", with " + name_records(*fault);
    if (!fault->tensor.empty()) incident.finding += ", in the gradient of " + fault->tensor;
    incident.finding += ". ";
  }
  incident.finding += advice;
  return incident;
}

std::string IncidentWriter::origin_of(const Fault::Token& token, const Fault& fault) const {
  return fault.has_exact_tokens ? dataset_.origin_of_token(token.sample, token.position)
                                : dataset_.origin(token.sample);
}

std::string IncidentWriter::name_records(const Fault& fault) const {
  const std::vector<Fault::Token>& tokens = fault.tokens;
  std::vector<std::string> names;
  for (const Fault::Token& token : tokens | std::views::take(records_in_a_message)) {
    std::string& name = names.emplace_back(origin_of(token, fault));
    if (fault.has_exact_tokens)
      name += fmt::format(" (token id {})", dataset_.sample(token.sample).tokens.at(token.position));
  }
  const std::int64_t others = std::ssize(tokens) - std::ssize(names);
  return fmt::format("the {}{} at {}{}", fault.has_exact_tokens ? "record" : "sample", tokens.size() > 1 ? "s" : "",
                     join(names, ", "), others > 0 ? fmt::format(" and {} more", with_commas(others)) : "");
}

std::string IncidentWriter::advice_for(const Fault& fault, std::int64_t batch_size) const {
  const std::int64_t samples = std::ssize(fault.tokens);
  const bool is_widespread = samples == 0 || (samples > 1 && 2 * samples > batch_size);
  const std::string range =
      config_.train.precision == Precision::fp16 ? " fp16 ends at 65,504; train.precision=bf16 goes further." : "";
  const auto id_of = [&](const Fault::Token& token) { return dataset_.sample(token.sample).tokens.at(token.position); };
  const auto is_like_first = [&](const Fault::Token& token) { return id_of(token) == id_of(fault.tokens.front()); };
  if (samples > 0 && is_in_embedding(fault) && (!is_widespread || std::ranges::all_of(fault.tokens, is_like_first)))
    return "Repair that token's embedding, or remove the records that use it.";
  if (config_.train.loss != TrainConfig().loss && fault.block + 1 == std::ssize(blocks_of(0)) &&
      fault.pass == Direction::backward)
    return fmt::format("Suspect the loss `{}`, whose gradient that is.{}", config_.train.loss, range);
  if (is_widespread && fault.model > 0) return "Suspect that block's weights." + range;
  if (is_widespread) return "Suspect that block's weights, or too high a learning rate." + range;
  return "Look at that data, and remove it if it is faulty." + range;
}

}  // namespace keel
