#include "data/side_inputs/modality.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/text.h"

namespace keel {

const Modality* modality_named(std::string_view name) {
  const auto found = std::ranges::find(modalities(), name, &Modality::name);
  return found == modalities().end() ? nullptr : &*found;
}

const Modality* modality_numbered(std::int64_t number) {
  const auto found = std::ranges::find(modalities(), number, &Modality::number);
  return found == modalities().end() ? nullptr : &*found;
}

bool is_marker(std::int64_t id) { return id < 0 && std::ranges::count(modalities(), id, &Modality::marker) > 0; }

std::string list_modalities(std::string_view pattern, std::string_view conjunction) {
  std::vector<Modality> all(modalities().begin(), modalities().end());
  std::ranges::sort(all, {}, &Modality::number);
  std::vector<std::string> parts(all.size());
  std::ranges::transform(all, parts.begin(), [&](const Modality& modality) {
    return fmt::format(fmt::runtime(pattern), fmt::arg("name", modality.name), fmt::arg("article", modality.article),
                       fmt::arg("folder_setting", modality.folder_setting));
  });
  if (parts.size() == 1) return parts.front();
  return fmt::format("{} {} {}", join({parts.begin(), parts.end() - 1}, ", "), conjunction, parts.back());
}

}  // namespace keel
