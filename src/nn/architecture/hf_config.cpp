#include "nn/architecture/hf_config.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/text.h"
#include "nn/architecture/config_json.h"

namespace keel {
namespace {

// Far above any real model's, and low enough that a product of two sizes cannot overflow.
constexpr std::int64_t largest_size = 1 << 30;

/// Infinity is read as a huge number.
bool is_finite(const Json& value) {
  return value.is_number() && std::abs(value.get<double>()) <= std::numeric_limits<float>::max();
}

}  // namespace

HfConfig::HfConfig(Source source) : source_(std::make_shared<const Source>(std::move(source))) {}

HfConfig HfConfig::read(const fs::path& file) {
  return HfConfig({std::make_shared<Json>(read_json_object(file)), file});
}

HfConfig changed_config(Json json, std::string name, std::set<std::string> fields) {
  return HfConfig({std::make_shared<const Json>(std::move(json)), std::move(name), "",
                   std::make_shared<std::set<std::string>>(std::move(fields))});
}

HfConfig HfConfig::of_section(const std::string& name, const ConfigFields& fields) {
  Json json = Json::object();
  std::set<std::string> names;
  for (const auto& [field, text] : fields) {
    json[field] = Json::parse(text);
    names.insert(field);
  }
  return changed_config(std::move(json), name, std::move(names));
}

HfConfig rewritten(const HfConfig& config, Json json) {
  HfConfig::Source source = config.source();
  source.json = std::make_shared<const Json>(std::move(json));
  return HfConfig(std::move(source));
}

HfConfig HfConfig::with_defaults(std::string_view json) const {
  Json fields = Json::parse(json);
  fields.update(*source_->json);
  return rewritten(*this, std::move(fields));
}

HfConfig HfConfig::with(std::string_view json) const {
  Json fields = *source_->json;
  fields.update(Json::parse(json));
  return rewritten(*this, std::move(fields));
}

std::string HfConfig::to_text() const { return source_->json->dump(); }

std::vector<std::string> HfConfig::unread_changes() const {
  return {source_->unread_changes->begin(), source_->unread_changes->end()};
}

const Json* HfConfig::Source::find(const std::string& field, bool required) const {
  unread_changes->erase(field);
  const auto found = json->find(field);
  if (found != json->end() && !found->is_null()) return &*found;
  if (required) throw bad_input("{}: `{}{}` is missing. Add it.", file, prefix, field);
  return nullptr;
}

bool HfConfig::has(const std::string& field) const { return source_->find(field) != nullptr; }

bool HfConfig::is_null(const std::string& field) const { return source_->json->contains(field) && !has(field); }

std::int64_t HfConfig::integer(const std::string& field, std::int64_t least,
                               std::optional<std::int64_t> fallback) const {
  const Json* value = source_->find(field, !fallback);
  if (value == nullptr) return *fallback;
  const double number = value->is_number() ? value->get<double>() : 0.5;
  if (number != std::floor(number) || number < least || number > largest_size) {
    throw refuse(field, fmt::format("it must be a whole number from {} to {}.", least, with_commas(largest_size)));
  }
  return static_cast<std::int64_t>(number);
}

double HfConfig::positive(const std::string& field, std::optional<double> fallback) const {
  const Json* value = source_->find(field, !fallback);
  if (value == nullptr) return *fallback;
  if (!value->is_number() || value->get<double>() <= 0) throw refuse(field, "it must be a number above 0.");
  return value->get<double>();
}

double HfConfig::number(const std::string& field, std::optional<double> fallback) const {
  const Json* value = source_->find(field, !fallback);
  if (value != nullptr && !is_finite(*value)) throw refuse(field, "it must be a number.");
  return value == nullptr ? *fallback : value->get<double>();
}

double HfConfig::rate(const std::string& field, double fallback) const {
  const Json* value = source_->find(field);
  if (value == nullptr) return fallback;
  const double number = value->is_number() ? value->get<double>() : -1;
  if (number < 0 || number >= 1) throw refuse(field, "it must be a number, at least 0 and below 1.");
  return number;
}

bool HfConfig::flag(const std::string& field, bool fallback) const {
  const Json* value = source_->find(field);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) throw refuse(field, "it must be true or false.");
  return value->get<bool>();
}

std::string HfConfig::text(const std::string& field, const std::optional<std::string>& fallback) const {
  const Json* value = source_->find(field, !fallback);
  if (value == nullptr) return *fallback;
  if (!value->is_string()) throw refuse(field, "it must be a string.");
  return value->get<std::string>();
}

Activation HfConfig::activation(const std::string& field, const std::string& fallback) const {
  const std::map<std::string, Activation> known{{"silu", Activation::silu},
                                                {"swish", Activation::silu},
                                                {"gelu", Activation::gelu},
                                                {"gelu_new", Activation::gelu_tanh},
                                                {"gelu_fast", Activation::gelu_tanh},
                                                {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                {"quick_gelu", Activation::quick_gelu},
                                                {"relu", Activation::relu}};
  const auto found = known.find(text(field, fallback));
  if (found != known.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& entry : known) names.push_back(entry.first);
  throw refuse(field, fmt::format("keel supports only {}.", either(names)));
}

std::vector<std::string> HfConfig::texts(const std::string& field) const {
  const Json* value = source_->find(field);
  if (value == nullptr) return {};
  if (!value->is_array() ||
      !std::all_of(value->begin(), value->end(), [](const Json& item) { return item.is_string(); })) {
    throw refuse(field, "it must be a list of strings.");
  }
  return value->get<std::vector<std::string>>();
}

std::vector<std::int64_t> HfConfig::ids(const std::string& field) const {
  const Json* value = source_->find(field);
  std::vector<std::int64_t> all;
  if (value == nullptr) return all;
  for (const Json& item : value->is_array() ? *value : Json::array({*value})) {
    if (!item.is_number_integer()) throw refuse(field, "it must be a token id or a list of them.");
    all.push_back(item.get<std::int64_t>());
  }
  return all;
}

std::vector<double> HfConfig::numbers(const std::string& field, std::vector<double> fallback) const {
  const Json* value = source_->find(field);
  for (std::size_t i = 0; value != nullptr && i < fallback.size(); ++i) {
    const Json& item = value->is_array() && value->size() == fallback.size() ? (*value)[i] : *value;
    if (!is_finite(item)) throw refuse(field, fmt::format("it must be a number, or a list of {}.", fallback.size()));
    fallback[i] = item.get<double>();
  }
  return fallback;
}

HfConfig HfConfig::object(const std::string& field) const {
  const Json* value = source_->find(field, true);
  if (!value->is_object()) throw refuse(field, "it must be an object.");
  Source inner{{source_->json, value}, source_->file, source_->prefix + field + "."};
  if (field == "text_config") inner.unread_changes = source_->unread_changes;
  return HfConfig(std::move(inner));
}

std::vector<std::string> HfConfig::fields() const {
  std::vector<std::string> names;
  for (const auto& entry : source_->json->items()) {
    if (!entry.value().is_null()) names.push_back(entry.key());
  }
  return names;
}

Error HfConfig::refuse(const std::string& field, const std::string& reason) const {
  const Json* value = source_->find(field);
  return bad_input("{}: `{}{}` is {}, but {}", source_->file, source_->prefix, printable(field),
                   value == nullptr ? "at its default" : printable(value->dump()), reason);
}

void HfConfig::refuse_if_set(const std::string& field, const std::string& reason) const {
  const Json* value = source_->find(field);
  if (value != nullptr && *value != false && !value->empty()) throw refuse(field, reason);
}

std::string HfConfig::fingerprint() const {
  Json meaningful = *source_->json;
  for (const char* field : {"transformers_version", "_name_or_path", "use_cache"}) meaningful.erase(field);
  return Hasher().add_bytes(meaningful.dump()).digest();
}

}  // namespace keel
