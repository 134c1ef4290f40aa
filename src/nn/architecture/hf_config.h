#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/run_config.h"
#include "kernels/kernel_types.h"

namespace keel {

/// Checked reading of a model's config.json, or of an object inside it. A null field counts as absent, and a field
/// with no fallback is required.
class HfConfig {
 public:
  /// The fields and where they come from. Only keel sees into it, so that a plug-in needs no JSON library.
  struct Source;

  explicit HfConfig(Source source);
  static HfConfig read(const std::filesystem::path& file);
  /// A section of the run file, which has that name in messages.
  static HfConfig of_section(const std::string& name, const ConfigFields& fields);

  /// With those of the fields in `json` that it leaves out.
  HfConfig with_defaults(std::string_view json) const;
  /// With the fields in `json` in place of its own.
  HfConfig with(std::string_view json) const;
  const Source& source() const { return *source_; }

  /// The changed fields that nothing has read so far.
  std::vector<std::string> unread_changes() const;
  std::string to_text() const;

  bool has(const std::string& field) const;
  /// Whether the field is written as null, which for some fields differs from leaving it out.
  bool is_null(const std::string& field) const;
  std::int64_t integer(const std::string& field, std::int64_t least, std::optional<std::int64_t> fallback = {}) const;
  std::int64_t size(const std::string& field, std::optional<std::int64_t> fallback = {}) const {
    return integer(field, 1, fallback);
  }
  double positive(const std::string& field, std::optional<double> fallback = {}) const;
  double number(const std::string& field, std::optional<double> fallback = {}) const;
  /// In [0, 1).
  double rate(const std::string& field, double fallback) const;
  bool flag(const std::string& field, bool fallback) const;
  std::string text(const std::string& field, const std::optional<std::string>& fallback = {}) const;
  Activation activation(const std::string& field, const std::string& fallback) const;
  /// Empty if absent.
  std::vector<std::string> texts(const std::string& field) const;
  /// A field that holds one id or a list of them.
  std::vector<std::int64_t> ids(const std::string& field) const;
  /// A number for each of `fallback`'s, or one for all.
  std::vector<double> numbers(const std::string& field, std::vector<double> fallback) const;
  HfConfig object(const std::string& field) const;
  std::vector<std::string> fields() const;

  /// "FILE: `field` is VALUE, but <reason>".
  Error refuse(const std::string& field, const std::string& reason) const;
  /// Refuses the field unless it is absent, false or empty.
  void refuse_if_set(const std::string& field, const std::string& reason) const;
  /// A digest of the fields, apart from those that only say how the file was saved.
  std::string fingerprint() const;

 private:
  std::shared_ptr<const Source> source_;
};

}  // namespace keel
