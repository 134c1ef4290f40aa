#include "nn/tuning/tensor_names.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "nn/vision/tensor_aliases.h"

namespace keel {
namespace {

void replace_first(std::string& text, std::string_view from, std::string_view to) {
  if (const std::size_t at = text.find(from); at != std::string::npos) text.replace(at, from.size(), to);
}

}  // namespace

std::string plain_name(std::string name) {
  constexpr std::string_view outer = "model.";
  const auto is_inner = [&](std::string_view module) { return name.compare(outer.size(), module.size(), module) == 0; };
  if (name.starts_with(outer) && (is_inner("language_model.") || std::ranges::any_of(vision_modules, is_inner)))
    name.erase(0, outer.size());
  replace_first(name, optional_tower_level, "");
  for (const auto& [from, to] : {std::pair{"language_model.model.", "language_model."},
                                 {"language_model.lm_head.", "lm_head."},
                                 {".block_sparse_moe.", ".mlp."},
                                 {".w1.", ".gate_proj."},
                                 {".w2.", ".down_proj."},
                                 {".w3.", ".up_proj."}})
    replace_first(name, from, to);
  return name;
}

std::optional<ExpertName> split_expert_name(const std::string& plain) {
  constexpr std::string_view marker = ".experts.";
  const std::size_t at = plain.find(marker);
  const std::size_t after_number = at == std::string::npos ? at : plain.find('.', at + marker.size());
  if (after_number == std::string::npos) return std::nullopt;
  return ExpertName{plain.substr(0, at + 1), plain.substr(after_number + 1)};
}

}  // namespace keel
