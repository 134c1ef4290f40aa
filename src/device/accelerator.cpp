#include "device/accelerator.h"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

DeviceChoice look_at(const Registry& registry, const std::string& name) {
  DeviceChoice choice{name, registry.find<DeviceKind>(name), registry.describe_foreign<DeviceKind>(name)};
  if (!choice.kind->count) throw bad_input("{} has no `count` function. Give it one.", choice.culprit);
  choice.count = call_foreign(choice.culprit, choice.kind->count);
  return choice;
}

const c10::impl::DeviceGuardImplInterface& guard_of(at::Device device) {
  return *c10::impl::getDeviceGuardImpl(device.type());
}

}  // namespace

VisibleDevices DeviceChoice::visible() const {
  return {count, kind->noun, kind->visibility_variable.empty() ? "its driver" : kind->visibility_variable,
          kind->variable_prefixes};
}

bool DeviceChoice::has_bf16() const { return kind->has_bf16 && call_foreign(culprit, kind->has_bf16); }

std::string DeviceChoice::explain_absence() const {
  if (kind->explain_absence) return call_foreign(culprit, kind->explain_absence);
  return fmt::format("no {} is visible. Check the driver{}{}", kind->noun,
                     kind->visibility_variable.empty() ? "" : " and ", kind->visibility_variable);
}

std::optional<DeviceChoice> find_automatic_device(const Registry& registry) {
  std::vector<std::string> names = registry.names<DeviceKind>();
  std::ranges::stable_partition(
      names, [&](const std::string& name) { return registry.describe_foreign<DeviceKind>(name).empty(); });
  for (const std::string& name : names) {
    if (!registry.find<DeviceKind>(name)->is_automatic) continue;
    if (DeviceChoice choice = look_at(registry, name); choice.count > 0) return choice;
  }
  return std::nullopt;
}

std::optional<DeviceChoice> find_device(const RunFile& run) {
  const std::string& name = run.config.device;
  if (name == "cpu") return std::nullopt;
  if (name == "auto") return find_automatic_device(*run.registry);
  if (run.registry->find<DeviceKind>(name) != nullptr) return look_at(*run.registry, name);
  std::vector<std::string> names = run.registry->names<DeviceKind>();
  names.insert(names.begin(), {"auto", "cpu"});
  throw bad_input("{} must be {}, but is `{}`. For another device, install its plug-in or list it under `plugins`.",
                  run.cite("device"), either(names), printable(name));
}

std::optional<DeviceChoice> require_device(const RunFile& run) {
  std::optional<DeviceChoice> choice = find_device(run);
  if (choice && choice->count <= 0)
    throw bad_input("{} is {}, but {}, or set device=cpu.", run.cite("device"), choice->name,
                    choice->explain_absence());
  return choice;
}

VisibleDevices visible_devices(const RunFile& run) {
  const std::optional<DeviceChoice> choice = require_device(run);
  return choice ? choice->visible() : VisibleDevices();
}

Accelerator::Accelerator(DeviceChoice choice, int index)
    : choice_(std::move(choice)), where_(choice_.kind->type, static_cast<c10::DeviceIndex>(index)) {
  call_foreign(choice_.culprit, [&] {
    if (choice_.kind->open) choice_.kind->open(where_);
    guard_of(where_).setDevice(where_);
    // c10d's groups take their streams from the pool of high priority, so they share none of these.
    for (int lane = 0; lane <= static_cast<int>(Lane::saving); ++lane)
      streams_.push_back(guard_of(where_).getStreamFromGlobalPool(where_, /*isHighPriority=*/false));
  });
}

Accelerator::~Accelerator() {
  // After an error, closing might wait for ever on a collective.
  if (!choice_.kind->close || std::uncaught_exceptions() > 0) return;
  try {
    choice_.kind->close();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "warning: the device did not close: %s\n", error.what());
  }
}

AcceleratorMemory Accelerator::memory() const {
  const auto [free, total] = c10::getDeviceAllocator(where_.type())->getMemoryInfo(where_.index());
  return {static_cast<std::int64_t>(free), static_cast<std::int64_t>(total)};
}

TensorBytes Accelerator::tensor_bytes() const {
  const auto figures = c10::getDeviceAllocator(where_.type())->getDeviceStats(where_.index());
  constexpr auto all = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  // Some allocators know only the rounded sizes.
  const auto& bytes = (figures.requested_bytes[all].peak > 0 ? figures.requested_bytes : figures.allocated_bytes)[all];
  return {bytes.current, bytes.peak};
}

void Accelerator::forget_peak() const { c10::getDeviceAllocator(where_.type())->resetPeakStats(where_.index()); }

Pending Accelerator::start(Lane lane, const std::function<void()>& work) const {
  const c10::Stream computation = guard_of(where_).getStream(where_);
  c10::Event given(where_.type());
  given.record(computation);
  given.block(stream(lane));
  const c10::StreamGuard current(stream(lane));
  work();
  const auto done = std::make_shared<c10::Event>(where_.type());
  done->record(stream(lane));
  if (lane == Lane::upload) return Pending([done, computation] { done->block(computation); });
  return Pending([done] { done->synchronize(); });
}

void Accelerator::run(Lane lane, const std::function<void()>& work) const {
  const c10::StreamGuard current(stream(lane));
  work();
  stream(lane).synchronize();
}

std::vector<c10::Stream> Accelerator::streams() const {
  std::vector<c10::Stream> all{guard_of(where_).getStream(where_)};
  all.insert(all.end(), streams_.begin(), streams_.end());
  return all;
}

void Accelerator::synchronize() const { guard_of(where_).getStream(where_).synchronize(); }

}  // namespace keel
