#include "nn/attention/rotary.h"

#include <ATen/ops/cos.h>
#include <ATen/ops/mul.h>

#include <cmath>
#include <map>
#include <numbers>

#include "base/text.h"
#include "device/storage.h"
#include "nn/architecture/config_json.h"
#include "nn/layers.h"

namespace keel {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;
constexpr const char* original_length = "original_max_position_embeddings";

std::map<std::string, std::vector<std::string>> own_fields_by_kind() {
  return {{"default", {}},
          {"linear", {"factor"}},
          {"dynamic", {"factor"}},
          {"llama3", {"factor", "low_freq_factor", "high_freq_factor"}},
          {"yarn", {"factor", "attention_factor", "beta_fast", "beta_slow", "truncate", "finetuned"}}};
}

/// The kind of scaling, once it is known that keel honours every field.
std::string checked_kind(const HfConfig& scaling) {
  const std::string kind_field = scaling.has("rope_type") ? "rope_type" : "type";
  std::string kind = scaling.text(kind_field, "default");
  if (!own_fields_by_kind().contains(kind))
    throw scaling.refuse(kind_field, "keel supports only default, linear, dynamic, llama3 or yarn.");

  const std::vector<std::string> known = rotary_fields(kind);
  for (const std::string& field : scaling.fields()) {
    if (field != original_length && std::ranges::find(known, field) == known.end()) {
      throw scaling.refuse(field,
                           fmt::format("keel does not support that field for `{}` rotary scaling. Remove it.", kind));
    }
  }
  return kind;
}

void refuse_partial_rotation(const HfConfig& config) {
  if (config.positive("partial_rotary_factor", 1) != 1) {
    throw config.refuse("partial_rotary_factor", "keel rotates whole heads only. It must be 1.");
  }
}

}  // namespace

std::vector<std::string> rotary_fields(const std::string& kind) {
  std::vector<std::string> fields = own_fields_by_kind()[kind];
  fields.insert(fields.end(), {"rope_type", "type", "rope_theta", "partial_rotary_factor"});
  if (kind == "llama3" || kind == "yarn") fields.emplace_back(original_length);
  return fields;
}

Rotary::Rotary(const HfConfig& config, std::int64_t head_size, std::int64_t max_positions) {
  // transformers lets the older field win when a file has both, unless it is empty.
  const bool is_older = config.has("rope_scaling") && !json_of(config.object("rope_scaling")).empty();
  const std::string field = is_older ? "rope_scaling" : "rope_parameters";
  const std::optional<HfConfig> scaling = config.has(field) ? std::optional(config.object(field)) : std::nullopt;
  config.has("rope_parameters");  // A change to either name is made to the one in use.
  double theta = config.positive("rope_theta", 10000);
  if (scaling) theta = scaling->positive("rope_theta", theta);
  refuse_partial_rotation(config);
  for (std::int64_t i = 0; i < head_size; i += 2) {
    frequencies_.push_back(1 /
                           std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(head_size)));
  }
  if (!scaling) return;

  refuse_partial_rotation(*scaling);
  const std::string kind = checked_kind(*scaling);
  if (kind == "linear") {
    for (float& frequency : frequencies_) frequency /= static_cast<float>(scaling->positive("factor"));
  }
  // As in transformers, the config's own field wins over the one in the rotary object.
  const auto length = [&] {
    return static_cast<double>(config.size(original_length, scaling->size(original_length, max_positions)));
  };
  if (kind == "llama3") scale_like_llama3(*scaling, length());
  if (kind == "yarn") scale_like_yarn(*scaling, length(), max_positions, theta);
  // Beyond max_positions, dynamic scaling would make a token's angles depend on the rest of its batch.
  length_bound_ = kind == "dynamic";
}

void Rotary::scale_like_llama3(const HfConfig& scaling, double length) {
  const double factor = scaling.positive("factor");
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  if (high < low) throw scaling.refuse("high_freq_factor", "it must be at least low_freq_factor.");
  for (float& frequency : frequencies_) {
    const double turns = length * frequency / full_turn;
    const double unscaled_share = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    frequency = static_cast<float>(frequency * (unscaled_share + (1 - unscaled_share) / factor));
  }
}

void Rotary::scale_like_yarn(const HfConfig& scaling, double length, std::int64_t max_positions, double theta) {
  const double factor = scaling.positive("factor", static_cast<double>(max_positions) / length);
  amplitude_ = scaling.positive("attention_factor", factor > 1 ? 1 + 0.1 * std::log(factor) : 1);

  const auto pairs = static_cast<double>(frequencies_.size());
  const auto pair_that_makes = [&](double turns) {
    return pairs * std::log(length / (turns * full_turn)) / std::log(theta);
  };
  double first = pair_that_makes(scaling.positive("beta_fast", 32));
  double last = pair_that_makes(scaling.positive("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  for (std::size_t i = 0; i < frequencies_.size(); ++i) {
    const double scaled_share =
        std::clamp((static_cast<double>(i) - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
    frequencies_[i] = static_cast<float>(frequencies_[i] * (1 - scaled_share + scaled_share / factor));
  }
}

const Tensor& Rotary::angles(const Pass& pass) const {
  Tensor& table = pass.derived[this];  // [rows, head_size]: cosines, then sines
  if (table.defined()) return table;
  const std::int64_t pairs = std::ssize(frequencies_);
  table = pass.new_rows(pass.batch.rows, 2 * pairs, at::kFloat);
  Tensor cosines = table.narrow(1, 0, pairs);
  Tensor sines = table.narrow(1, pairs, pairs);
  at::mul_out(sines, pass.batch.positions.unsqueeze(1).to(at::kFloat), tensor_from(frequencies_, table.device()));
  at::cos_out(cosines, sines);
  sines.sin_();
  if (amplitude_ != 1) table.mul_(amplitude_);
  return table;
}

void Rotary::turn(const Pass& pass, const Tensor& x, bool inverse) const {
  const Tensor& table = angles(pass);
  const Tensor heads = x.view({x.size(0), x.size(1) / table.size(1), table.size(1)});
  pass.kernels.rotary(heads, table, inverse, heads);
}

}  // namespace keel
