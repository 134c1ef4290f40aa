#include "machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/numbers.h"

namespace keel::simulator {
namespace {

constexpr std::int64_t granule = 512;
constexpr int nan_byte = 0xff;

void on_fault(int signal, siginfo_t* info, void* /*context*/) {
  if (Machine::get().is_device_address(info->si_addr)) {
    constexpr std::string_view message = "error: the host touched the simulated device's memory\n";
    ::_exit(::write(STDERR_FILENO, message.data(), message.size()) < 0 ? 2 : 1);
  }
  std::signal(signal, SIG_DFL);
}

void catch_up(Clock& clock, const Clock& other) {
  for (int stream = 0; stream < stream_count; ++stream)
    clock.ticks[stream] = std::max(clock.ticks[stream], other.ticks[stream]);
  clock.reached_at = std::max(clock.reached_at, other.reached_at);
}

}  // namespace

Machine& Machine::get() {
  // Never destroyed, as tensors may outlive main().
  static auto* const machine = new Machine;
  return *machine;
}

Machine::Machine()
    : base_(static_cast<char*>(
          ::mmap(nullptr, 2 * capacity, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  TORCH_CHECK(base_ != MAP_FAILED && ::mprotect(behind(base_), capacity, PROT_READ | PROT_WRITE) == 0,
              "there is no address space for the simulated device");
  struct sigaction action{};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGSEGV, &action, nullptr);
}

int& Machine::current_stream() {
  thread_local int stream = 0;
  return stream;
}

int Machine::take_stream(bool is_high_priority) {
  const std::lock_guard lock(mutex);
  constexpr int pool = (stream_count - 1) / 2;
  return 1 + (is_high_priority ? pool : 0) + streams_taken_[is_high_priority]++ % pool;
}

void* Machine::allocate(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  const std::lock_guard lock(mutex);
  const std::optional<std::int64_t> offset = free_.take(round_up(bytes, granule));
  TORCH_CHECK_WITH(OutOfMemoryError, offset.has_value(), "the simulated device is out of memory");
  char* address = base_ + *offset;
  blocks_[address] = {bytes, current_stream()};
  counts.live_bytes += bytes;
  counts.peak_bytes = std::max(counts.peak_bytes, counts.live_bytes);
  std::memset(behind(address), nan_byte, bytes);
  return address;
}

void Machine::release(void* address) {
  if (address == nullptr) return;
  const std::lock_guard lock(mutex);
  const Block block = std::move(blocks_.extract(static_cast<char*>(address)).mapped());
  for (const Use& use : block.uses) {
    if (!block.is_shared && !comes_before(use, block.stream) && std::uncaught_exceptions() == 0)
      fault_ = c10::str("memory was freed while ", *use.name, " on stream ", use.stream, " may still use it");
  }
  counts.live_bytes -= block.bytes;
  free_.give_back(static_cast<char*>(address) - base_, round_up(block.bytes, granule));
}

void Machine::share_block(const void* address) {
  const std::lock_guard lock(mutex);
  if (Block* block = block_at(address)) block->is_shared = true;
}

Machine::Block* Machine::block_at(const void* address) {
  const auto after = blocks_.upper_bound(static_cast<const char*>(address));
  if (after == blocks_.begin()) return nullptr;
  auto& [first, block] = *std::prev(after);
  return address < first + block.bytes ? &block : nullptr;
}

void* Machine::allocate_pinned(std::int64_t bytes) {
  if (bytes == 0) return nullptr;
  const std::lock_guard lock(mutex);
  void* address = std::aligned_alloc(granule, round_up(bytes, granule));
  if (address == nullptr) throw std::bad_alloc();
  pinned_[static_cast<char*>(address)] = bytes;
  return address;
}

void Machine::release_pinned(void* address) {
  const std::lock_guard lock(mutex);
  pinned_.erase(static_cast<char*>(address));
  std::free(address);
}

bool Machine::is_pinned(const void* address) {
  const std::lock_guard lock(mutex);
  const auto after = pinned_.upper_bound(static_cast<const char*>(address));
  return after != pinned_.begin() && address < std::prev(after)->first + std::prev(after)->second;
}

bool Machine::comes_before(const Use& use, int stream) const {
  return use.tick <= std::max(streams_[stream].ticks[use.stream], host_.ticks[use.stream]);
}

void Machine::begin(const std::string& name) {
  TORCH_CHECK(fault_.empty(), std::exchange(fault_, ""));
  ++counts.operations;
  if (name.starts_with("aten::mm") || name.starts_with("aten::addmm")) ++counts.products;
  operation_ = &*counts.operators.insert(name).first;
  if (faults.each_operation.count() > 0) delay(faults.each_operation);
  const std::lock_guard lock(streams_mutex_);
  ++streams_[current_stream()].ticks[current_stream()];
}

void Machine::use(const at::Tensor& tensor, bool writes) {
  if (tensor.numel() == 0) return;
  const char* storage = static_cast<const char*>(tensor.storage().data());
  Block* block = storage == nullptr ? nullptr : block_at(storage);
  TORCH_CHECK(block != nullptr, *operation_, " was given a tensor whose memory is gone");
  std::int64_t elements = 1;
  for (int axis = 0; axis < tensor.dim(); ++axis) elements += (tensor.size(axis) - 1) * tensor.stride(axis);
  const char* first = storage + tensor.storage_offset() * tensor.element_size();
  const int stream = current_stream();
  const Use now{first,     first + elements * tensor.element_size(), stream, streams_[stream].ticks[stream], writes,
                operation_};
  TORCH_CHECK(block_at(now.end - 1) == block, *operation_, " was given a tensor that outruns its memory");

  for (const Use& earlier : block->uses) {
    const bool clashes = (writes || earlier.writes) && earlier.begin < now.end && now.begin < earlier.end;
    TORCH_CHECK(!clashes || comes_before(earlier, stream), *operation_, " on stream ", stream, " does not wait for ",
                *earlier.name, " on stream ", earlier.stream, ", which ", earlier.writes ? "writes" : "reads",
                " the same memory");
  }
  // Whatever must follow such an earlier use must follow this one.
  std::erase_if(block->uses, [&](const Use& earlier) {
    const bool is_covered = now.begin <= earlier.begin && earlier.end <= now.end &&
                            (writes || (!earlier.writes && earlier.stream == stream));
    return is_covered || earlier.tick <= host_.ticks[earlier.stream];
  });
  block->uses.push_back(now);
}

void Machine::upload_from(const at::Tensor& host) {
  const int stream = current_stream();
  copies_.push_back({stream, streams_[stream].ticks[stream], false, host, host.clone()});
}

void Machine::download_to(const at::Tensor& host, const at::Tensor& values) {
  const int stream = current_stream();
  copies_.push_back({stream, streams_[stream].ticks[stream], true, host, values.clone()});
  std::memset(host.data_ptr(), nan_byte, host.nbytes());
}

Clock Machine::mark(int stream) {
  const std::lock_guard lock(streams_mutex_);
  return streams_[stream];
}

void Machine::hold_back(int stream, const Clock& until) {
  const std::lock_guard lock(mutex);
  const std::lock_guard writing(streams_mutex_);
  catch_up(streams_[stream], until);
}

bool Machine::is_known_done(const Clock& mark) {
  const std::lock_guard lock(mutex);
  return std::ranges::equal(mark.ticks, host_.ticks, std::less_equal());
}

bool Machine::is_reached(const Clock& mark) {
  // The thread that reads results learns of them by waiting only, so that its races are found.
  if (std::this_thread::get_id() == opener_) return is_known_done(mark);
  const std::lock_guard lock(driver_mutex_);
  return mark.reached_at <= std::chrono::steady_clock::now();
}

void Machine::delay(std::chrono::nanoseconds time) {
  const std::lock_guard lock(mutex);
  const std::lock_guard writing(streams_mutex_);
  Time& reached_at = streams_[current_stream()].reached_at;
  reached_at = std::max(reached_at, std::chrono::steady_clock::now()) + time;
}

void Machine::wait_for(const Clock& mark) {
  {
    std::unique_lock driver(driver_mutex_, std::defer_lock);
    if (faults.waits_lock_driver) driver.lock();
    while (std::chrono::steady_clock::now() < mark.reached_at) std::this_thread::yield();
  }
  const std::lock_guard lock(mutex);
  ++(std::this_thread::get_id() == opener_ ? counts.synchronisations : counts.background_synchronisations);
  catch_up(host_, mark);
  copies_.remove_if([this](const Copy& copy) {
    if (copy.tick > host_.ticks[copy.stream]) return false;
    if (copy.is_download) {
      copy.host.copy_(copy.values);
    } else if (std::memcmp(copy.host.data_ptr(), copy.values.data_ptr(), copy.host.nbytes()) != 0) {
      fault_ = "the host changed pinned memory that may still have been on its way to the device";
    }
    return true;
  });
  TORCH_CHECK(fault_.empty(), std::exchange(fault_, ""));
}

}  // namespace keel::simulator
