#include "comm/watch/activity.h"

#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "base/trace.h"

namespace keel::watch {
namespace {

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

void Activity::follow(DeviceTrail* trail) {
  const std::lock_guard lock(mutex_);
  trail_ = trail;
}

void Activity::name_calls(std::shared_ptr<const RunningCalls> calls) {
  const std::lock_guard lock(mutex_);
  calls_ = std::move(calls);
}

void Activity::enter(std::string_view phase, Pace pace) {
  std::unique_lock lock(mutex_);
  count_busy_time();
  phase_ = phase;
  pace_ = pace;
  action_.clear();
  // Updating has no name of its own.
  if (trace_ != nullptr) trace_->begin(TraceFile::Level::phase, "phase", phase.empty() ? "computing gradients" : phase);
  change_place();
  mark(lock, Mark::Kind::place);
}

void Activity::hold(std::int64_t step, std::string records) {
  const std::lock_guard lock(mutex_);
  count_busy_time();
  if (busy_when_held_)
    longest_update_seconds_ = std::max(longest_update_seconds_.value_or(0), busy_seconds_ - *busy_when_held_);
  busy_when_held_ = busy_seconds_;
  step_ = step;
  records_ = std::move(records);
  change_place();
}

void Activity::drop_records() {
  const std::lock_guard lock(mutex_);
  records_.clear();
  change_place();
}

void Activity::act(std::string action) {
  std::unique_lock lock(mutex_);
  action_ = std::move(action);
  if (trace_ != nullptr) trace_->begin(TraceFile::Level::action, "action", action_);
  change_place();
  mark(lock, Mark::Kind::place);
}

void Activity::finish_action() {
  const std::lock_guard lock(mutex_);
  action_.insert(0, "just after ");
  if (trace_ != nullptr) trace_->end(TraceFile::Level::action);
  change_place();
}

void Activity::change_place() {
  place_.reset();
  move();
}

const std::shared_ptr<const Place>& Activity::place() const {
  if (place_) return place_;
  std::string text = step_ == 0 ? phase_ : fmt::format("update {}{}{}", step_, phase_.empty() ? "" : ", ", phase_);
  if (!action_.empty()) text.append(", ").append(action_);
  place_ = std::make_shared<Place>(Place{std::move(text), records_});
  return place_;
}

void Activity::mark(std::unique_lock<std::mutex>& lock, Mark::Kind kind, const GroupCall& subject) {
  if (trail_ == nullptr || pace_ == Pace::unwatched) return;
  if (kind != Mark::Kind::place && !groups_[subject.group].is_on_device) return;
  Mark made{kind, place(), subject};
  lock.unlock();
  trail_->leave(std::move(made));
}

void Activity::discount_this_thread() {
  const std::lock_guard lock(mutex_);
  discounted_clocks_.push_back(own_cpu_clock());
}

int Activity::open_ledger(std::string group, int members, bool of_hosts) {
  const std::lock_guard lock(mutex_);
  // A group that is made again counts its calls anew.
  while (std::ranges::any_of(groups_, [&](const GroupRecord& known) { return known.ledger.group == group; }))
    group += '\'';
  groups_.push_back({Ledger{.group = std::move(group), .members = members}, trail_ != nullptr && !of_hosts});
  return static_cast<int>(groups_.size()) - 1;
}

GroupCall Activity::start_call(int group, Call call, bool between_two) {
  std::unique_lock lock(mutex_);
  Ledger& ledger = groups_[group].ledger;
  call.number = between_two ? 0 : ledger.started + 1;
  ledger.start(call);
  GroupCall started{group, std::move(call)};
  begin_wait(started);
  mark(lock, Mark::Kind::start, started);
  return started;
}

void Activity::wait_for_call(const GroupCall& awaited) {
  std::unique_lock lock(mutex_);
  begin_wait(awaited);
  wait_is_traced_ = trace_ != nullptr;
  if (wait_is_traced_) {
    trace_->begin(TraceFile::Level::detail, "wait", "waiting in group " + groups_[awaited.group].ledger.group,
                  awaited.call.text());
  }
  mark(lock, Mark::Kind::wait, awaited);
}

void Activity::begin_wait(const GroupCall& awaited) {
  count_busy_time();
  wait_ = Snapshot::Wait::call;
  awaited_ = awaited;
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
  if (std::exchange(wait_is_traced_, false)) trace_->end(TraceFile::Level::detail);
  move();
}

void Activity::finish_call(const GroupCall& awaited) {
  std::unique_lock lock(mutex_);
  groups_[awaited.group].ledger.finish(awaited.call);
  mark(lock, Mark::Kind::finish, awaited);
}

std::optional<GroupCall> Activity::holding_call(const std::optional<DeviceView>& device) const {
  // A host that is ahead of its device waits for that first.
  if (device && device->is_busy) return device->awaited;
  return wait_ == Snapshot::Wait::call ? std::optional(awaited_) : std::nullopt;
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
  seen.longest_update_seconds = longest_update_seconds_;
  if (trail_ != nullptr) {
    seen.device = trail_->view();
    for (int group = 0; group < std::ssize(groups_); ++group) {
      const auto& [ledger, is_on_device] = groups_[group];
      seen.has_open_call |= is_on_device && trail_->ledger(group).finished < ledger.started;
    }
  }

  const Place& where = seen.device && seen.device->place ? *seen.device->place : *place();
  seen.beat = {.place = where.text, .records = where.records};
  if (const std::string function = calls_ ? calls_->oldest() : ""; !function.empty())
    seen.beat.place += ", inside " + function;
  if (calls_) seen.brief_call_seconds = calls_->brief_seconds();
  if (wait_ == Snapshot::Wait::connection) {
    seen.wait = wait_;
    seen.beat.awaited = "the other ranks";
  } else if (const std::optional<GroupCall> awaited = holding_call(seen.device)) {
    seen.wait = Snapshot::Wait::call;
    seen.beat.awaited = fmt::format("{} of group {}", awaited->call.text(), groups_[awaited->group].ledger.group);
  }
  lock.unlock();

  if (seen.pace == Pace::files && seen.wait == Snapshot::Wait::none) {
    const std::int64_t own = count_reads_and_writes("/proc/thread-self/io");
    seen.reads_and_writes = count_reads_and_writes("/proc/self/io") - own;
  }
  return seen;
}

std::vector<Ledger> Activity::ledgers() const {
  const std::lock_guard lock(mutex_);
  std::vector<Ledger> ledgers;
  ledgers.reserve(groups_.size());
  for (const auto& [own, is_on_device] : groups_) {
    ledgers.push_back(is_on_device && trail_ != nullptr ? trail_->ledger(static_cast<int>(ledgers.size())) : own);
    ledgers.back().group = own.group;
    ledgers.back().members = own.members;
  }
  if (const auto awaited = holding_call(trail_ != nullptr ? std::optional(trail_->view()) : std::nullopt))
    ledgers[awaited->group].awaited = awaited->call.number;
  return ledgers;
}

}  // namespace keel::watch
