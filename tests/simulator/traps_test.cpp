// The simulated device must notice each mistake that the tests rely on it to notice.
#include <ATen/ops/ones.h>
#include <gmock/gmock.h>

#include "device/storage.h"
#include "kernels/local_device.h"
#include "run/plugins/plugins.h"

namespace keel::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Simulator : public ::testing::Test {
 protected:
  Tensor on_device() const { return at::ones({4}, at::TensorOptions(device.where())); }
  Tensor pinned() const { return device.allocate(4, at::kFloat, Location::staging, Role::buffers).fill_(2); }

  std::int64_t count_of(const std::string& subject) const {
    const auto counts = device.accelerator()->choice().kind->describe();
    return std::stoll(std::map(counts.begin(), counts.end()).at(subject));
  }

  std::int64_t waits_in(const std::function<void()>& work) const {
    const std::int64_t before = count_of("waits");
    work();
    return count_of("waits") - before;
  }

  static void expect_trap(const std::function<void()>& mistake, const std::string& words) {
    EXPECT_THAT(mistake, ThrowsMessage<c10::Error>(HasSubstr(words)));
  }

  static RunFile simulated_run() {
    RunFile simulated = run_from_overrides({"plugins=" KEEL_SIMULATOR, "device=simulated"});
    load_plugins(simulated);
    return simulated;
  }

  RunFile run = simulated_run();
  LocalDevice device{run, {}};
};

TEST_F(Simulator, ComputesAndCountsItsPeak) {
  device.reserve(1 << 20);
  const std::int64_t before = device.tensor_bytes().live;
  EXPECT_EQ(on_device().mul(3).sum().item<float>(), 12);
  EXPECT_EQ(device.tensor_bytes().live, before);
  EXPECT_EQ(device.tensor_bytes().peak, before + 16 + 16 + 4);
}

TEST_F(Simulator, RefusesToMixHostAndDevice) {
  expect_trap([&] { on_device().view({2, 2}).mm(at::ones({2, 2})); }, "mixes host tensors");
  expect_trap([&] { on_device().index_select(0, at::ones({1}, at::kLong)); }, "mixes host tensors");
  EXPECT_THROW(at::ones({4}).add_(on_device()), c10::Error);
}

TEST_F(Simulator, TheHostCannotTouchItsMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(*on_device().data_ptr<float>() = 1, ::testing::ExitedWithCode(1), "the host touched");
}

TEST_F(Simulator, CountsEveryWayOfWaiting) {
  const Tensor x = on_device();
  EXPECT_EQ(waits_in([&] { x.cpu(); }), 1);
  EXPECT_EQ(waits_in([&] { x.sum().item<float>(); }), 1);
  EXPECT_EQ(waits_in([&] { x.nonzero(); }), 1);
  EXPECT_EQ(waits_in([&] { x.copy_(pinned()); }), 1);
  EXPECT_EQ(waits_in([&] { x.copy_(at::ones({4}), /*non_blocking=*/true); }), 1);
  EXPECT_EQ(waits_in([&] { device.synchronize(); }), 1);
  const std::int64_t uploads = count_of("uploads");
  EXPECT_EQ(waits_in([&] { tensor_from(std::vector<float>{1, 2}, device.where()).exp(); }), 0);
  EXPECT_EQ(count_of("uploads"), uploads + 1);
}

TEST_F(Simulator, AnUploadMustBeWaitedFor) {
  const Tensor x = on_device();
  Pending upload = device.upload([&] { x.copy_(pinned(), /*non_blocking=*/true); });
  expect_trap([&] { x.sum(); }, "does not wait for aten::copy_");
  EXPECT_EQ(waits_in([&] { upload.wait(); }), 0);
  EXPECT_EQ(x.sum().item<float>(), 8);
}

TEST_F(Simulator, ASideStreamMustWaitForTheComputation) {
  const Tensor x = on_device();
  expect_trap([&] { device.read_settled(pinned(), x); }, "which writes the same memory");
  device.synchronize();
  const Tensor host = pinned();
  device.read_settled(host, x);
  EXPECT_EQ(host.sum().item<float>(), 4);
}

TEST_F(Simulator, ADownloadArrivesOnlyWithItsWaitAndHoldsItsSource) {
  const Tensor x = on_device();
  const Tensor host = pinned();
  Pending download = device.download([&] { host.copy_(x, /*non_blocking=*/true); });
  EXPECT_TRUE(host.isnan().all().item<bool>());
  expect_trap([&] { x.zero_(); }, "which reads the same memory");
  download.wait();
  EXPECT_EQ(host.sum().item<float>(), 4);
  x.zero_();
}

TEST_F(Simulator, MemoryMayNotBeFreedUnderACopy) {
  Tensor x = on_device();
  Pending download = device.download([&] { pinned().copy_(x, /*non_blocking=*/true); });
  x.reset();
  expect_trap([&] { on_device(); }, "was freed while aten::copy_");
  download.wait();
}

TEST_F(Simulator, PinnedMemoryMayNotBeReusedUnderAnUpload) {
  const Tensor host = pinned();
  on_device().copy_(host, /*non_blocking=*/true);
  host.zero_();
  expect_trap([&] { device.synchronize(); }, "the host changed pinned memory");
}

TEST_F(Simulator, ReleasedWeightsMayNotBeUsed) {
  const Tensor hollow = hollow_tensor({4}, at::TensorOptions(device.where()));
  expect_trap([&] { hollow.sum(); }, "memory is gone");
  Tensor buffer = on_device();
  fill_hollow(hollow, buffer);
  const Tensor sum = hollow.sum();
  EXPECT_EQ(sum.item<float>(), 4);
  buffer.reset();
  expect_trap([&] { sum.copy_(hollow[0]); }, "memory is gone");
}

}  // namespace
}  // namespace keel::testing
