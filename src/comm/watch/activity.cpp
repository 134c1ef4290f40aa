#include "comm/watch/activity.h"

#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/trace.h"

namespace keel::watch {
namespace {

// Ranks whose calls differ stop within a few calls of the first that does.
constexpr std::size_t calls_kept = 8;

clockid_t own_cpu_clock() {
  clockid_t clock{};
  ::pthread_getcpuclockid(::pthread_self(), &clock);
  return clock;
}

/// 0 for a thread that has ended.
double cpu_seconds(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

std::int64_t count_reads_and_writes(const char* accounts) {
  std::int64_t sum = 0;
  std::ifstream file(accounts);
  std::string key;
  for (std::int64_t count = 0; file >> key >> count;) sum += key == "syscr:" || key == "syscw:" ? count : 0;
  return sum;
}

bool is_full(int descriptor) {
  pollfd polled{.fd = descriptor, .events = POLLOUT};
  return ::poll(&polled, 1, 0) == 0;
}

}  // namespace

Activity::Activity() : main_clock_(own_cpu_clock()) {}

void Activity::enter(std::string_view phase, Pace pace) {
  const std::lock_guard lock(mutex_);
  count_busy_time();
  phase_ = phase;
  pace_ = pace;
  action_.clear();
  // Updating has no name of its own.
  if (trace_ != nullptr) trace_->begin(TraceFile::Level::phase, "phase", phase.empty() ? "computing gradients" : phase);
  move();
}

void Activity::hold(std::int64_t step, std::string records) {
  const std::lock_guard lock(mutex_);
  count_busy_time();
  if (busy_when_held_)
    longest_update_seconds_ = std::max(longest_update_seconds_.value_or(0), busy_seconds_ - *busy_when_held_);
  busy_when_held_ = busy_seconds_;
  step_ = step;
  records_ = std::move(records);
  move();
}

void Activity::drop_records() {
  const std::lock_guard lock(mutex_);
  records_.clear();
}

void Activity::act(std::string action) {
  const std::lock_guard lock(mutex_);
  action_ = std::move(action);
  if (trace_ != nullptr) trace_->begin(TraceFile::Level::action, "action", action_);
  move();
}

void Activity::finish_action() {
  const std::lock_guard lock(mutex_);
  action_.insert(0, "just after ");
  if (trace_ != nullptr) trace_->end(TraceFile::Level::action);
  move();
}

void Activity::discount_this_thread() {
  const std::lock_guard lock(mutex_);
  discounted_clocks_.push_back(own_cpu_clock());
}

int Activity::open_ledger(std::string group) {
  const std::lock_guard lock(mutex_);
  // A group that is made again counts its calls anew.
  while (std::ranges::count(ledgers_, group, &Ledger::group) > 0) group += '\'';
  ledgers_.push_back({.group = std::move(group)});
  return static_cast<int>(ledgers_.size()) - 1;
}

Call Activity::record_call(int group, Call call, bool between_two) {
  move();
  if (between_two) return call;
  const std::lock_guard lock(mutex_);
  Ledger& ledger = ledgers_[group];
  call.number = ++ledger.calls;
  if (ledger.recent.size() == calls_kept) ledger.recent.erase(ledger.recent.begin());
  ledger.recent.push_back(call);
  return call;
}

void Activity::wait_for_call(int group, const Call& call) {
  const std::lock_guard lock(mutex_);
  count_busy_time();
  wait_ = Snapshot::Wait::call;
  awaited_group_ = group;
  awaited_call_ = call;
  ledgers_[group].awaited = call.number;
  if (trace_ != nullptr)
    trace_->begin(TraceFile::Level::detail, "wait", "waiting in group " + ledgers_[group].group, call.text());
  move();
}

void Activity::wait_for_connection() {
  const std::lock_guard lock(mutex_);
  count_busy_time();
  wait_ = Snapshot::Wait::connection;
  move();
}

void Activity::stop_waiting() {
  const std::lock_guard lock(mutex_);
  count_busy_time();
  wait_ = Snapshot::Wait::none;
  if (trace_ != nullptr) trace_->end(TraceFile::Level::detail);
  move();
}

void Activity::count_busy_time() {
  const Clock::time_point now = Clock::now();
  if (pace_ == Pace::steady && wait_ == Snapshot::Wait::none)
    busy_seconds_ += std::chrono::duration<double>(now - counted_until_).count();
  counted_until_ = now;
}

double Activity::busy_seconds() const {
  const std::lock_guard lock(mutex_);
  return busy_seconds_;
}

Snapshot Activity::snapshot() const {
  Snapshot seen{.moves = moves_.load(std::memory_order_relaxed),
                .main_cpu_seconds = cpu_seconds(main_clock_),
                .output_is_full = is_full(STDOUT_FILENO) || is_full(STDERR_FILENO)};
  seen.helper_cpu_seconds = cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - seen.main_cpu_seconds;

  std::unique_lock lock(mutex_);
  for (const clockid_t clock : discounted_clocks_) seen.helper_cpu_seconds -= cpu_seconds(clock);
  seen.pace = pace_;
  seen.wait = wait_;
  seen.longest_update_seconds = longest_update_seconds_;

  Beat& beat = seen.beat;
  beat.place = step_ == 0 ? phase_ : fmt::format("update {}{}{}", step_, phase_.empty() ? "" : ", ", phase_);
  if (!action_.empty()) beat.place += ", " + action_;
  beat.records = records_;
  if (wait_ == Snapshot::Wait::connection) beat.awaited = "the other ranks";
  if (wait_ == Snapshot::Wait::call)
    beat.awaited = fmt::format("{} of group {}", awaited_call_.text(), ledgers_[awaited_group_].group);
  lock.unlock();

  if (seen.pace == Pace::files && seen.wait == Snapshot::Wait::none) {
    const std::int64_t own = count_reads_and_writes("/proc/thread-self/io");
    seen.reads_and_writes = count_reads_and_writes("/proc/self/io") - own;
  }
  return seen;
}

std::vector<Ledger> Activity::ledgers() const {
  const std::lock_guard lock(mutex_);
  return ledgers_;
}

}  // namespace keel::watch
