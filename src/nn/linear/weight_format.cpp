#include "nn/linear/weight_format.h"

#include "config/run_file.h"
#include "device/foreign.h"
#include "nn/block.h"
#include "nn/model.h"

namespace keel {
namespace {

template <typename... Arguments>
void add_blame(std::function<void(Arguments...)>& function, const std::string& culprit) {
  if (!function) return;
  function = [inner = function, culprit](Arguments... arguments) {
    call_foreign_on_tensors(culprit, [&] { inner(arguments...); });
  };
}

void require_complete(const WeightFormat& format) {
  constexpr std::int64_t largest = 1 << 16;
  const std::optional<Packing>& packing = format.packing;
  if (!packing && !format.multiply) throw bad_input("it has neither `packing` nor `multiply`. Set one.");
  if (!packing) return;
  if (!packing->pack || !packing->unpack) throw bad_input("its Packing needs both `pack` and `unpack`. Set them.");
  if (packing->block < 1 || packing->block > largest || packing->bytes < 1 || packing->bytes > 4 * packing->block)
    throw bad_input(
        "its Packing must have a `block` of 1 to 65,536 weights, and at most 4 `bytes` for each. Set them.");
}

}  // namespace

std::shared_ptr<const WeightFormat> find_weight_format(const RunFile& run) {
  const std::optional<std::string>& name = run.config.model.quantize;
  if (!name) return nullptr;
  auto format = std::make_shared<WeightFormat>(run.registry->at<WeightFormat>(*name, run.cite("model.quantize")));
  const std::string culprit = run.registry->describe_foreign<WeightFormat>(*name);
  call_foreign(culprit, [&] { require_complete(*format); });
  add_blame(format->multiply, culprit);
  if (format->packing) {
    add_blame(format->packing->pack, culprit);
    add_blame(format->packing->unpack, culprit);
  }
  return format;
}

void check_weight_format(const Model& model, const RunFile& run) {
  if (!run.config.model.quantize) return;
  if (std::ranges::any_of(model.parameters, [](const auto& parameter) { return parameter->spec.format != nullptr; }))
    return;
  throw bad_input(
      "{} applies to no weight of this run: a packed format is for the frozen linear layers of the decoder's layers. "
      "Add `lora` or model.freeze, or remove it.",
      run.cite("model.quantize"));
}

}  // namespace keel
