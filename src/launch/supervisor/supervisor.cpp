#include "launch/supervisor/supervisor.h"

#include <poll.h>
#include <sys/wait.h>

#include <cstring>
#include <list>
#include <map>
#include <thread>

#include "comm/local/shared_memory.h"
#include "comm/watch/clock.h"
#include "comm/watch/judge.h"
#include "launch/rank/relay.h"
#include "launch/stop_request.h"
#include "launch/supervisor/launcher_remarks.h"
#include "launch/supervisor/signals.h"

namespace keel {
namespace {

constexpr int poll_milliseconds = 50;
// In seconds.
constexpr double time_to_end = 2;
constexpr double time_for_a_verdict = 1;
constexpr double time_for_a_cause = 1.2;
constexpr double time_for_a_line_to_arrive = 1;

/// One launch of the processes.
class Attempt {
 public:
  Attempt(const std::vector<ProcessSpec>& specs, Observer& observer, HeldSignals& signals, double timeout)
      : observer_(observer), signals_(signals), timeout_(timeout), relayed_(observer) {
    if (specs.front().shares_memory) meeting_place_ = local::make_meeting_place(std::ssize(specs));
    for (ProcessSpec spec : specs) {
      if (meeting_place_) spec.variables[local::meeting_place_variable] = std::to_string(meeting_place_->id());
      processes_.emplace_back(spec);
    }
  }

  std::optional<Error> run() {
    // Output is drained after the last exit, but a grandchild that keeps a pipe open is not waited for.
    for (bool any_alive = true; read_output(any_alive ? poll_milliseconds : 0) || any_alive;) any_alive = watch();
    signals_.read();
    const bool has_failed = first_failed_ != nullptr || relayed_.error();
    if (is_interrupted_ || (has_failed && signals_.asks_to_stop() && !relayed_.has_updated())) {
      signals_.obey();
      return std::nullopt;
    }
    if (silent_rank_) return silent_rank_;
    if (relayed_.error()) return with_cause(*relayed_.error());
    if (first_failed_ != nullptr) return explain_failure();
    if (!remarks_.text().empty()) observer_.warn("mpirun says: " + remarks_.text());
    return std::nullopt;
  }

 private:
  struct LastPulse {
    Pulse pulse;
    double time;
  };

  /// True if there was any.
  bool read_output(int timeout) {
    std::vector<LineReader*> readers;
    std::vector<pollfd> polled;
    for (Process& process : processes_) {
      for (LineReader* reader : {&process.output(), &process.errors()}) {
        if (reader->at_end()) continue;
        readers.push_back(reader);
        polled.push_back({.fd = reader->descriptor(), .events = POLLIN});
      }
    }
    if (::poll(polled.data(), polled.size(), polled.empty() ? std::min(timeout, 2) : timeout) <= 0) return false;
    for (std::size_t i = 0; i < readers.size(); ++i) {
      if (polled[i].revents == 0) continue;
      for (std::string& line : readers[i]->read()) {
        // mpirun ends some of its messages with one.
        std::erase(line, '\0');
        // What libraries print is of no use once the run is being ended.
        const bool is_ending = ended_at_ || first_failed_ != nullptr || relayed_.error();
        if (!relayed_.read(line) && !remarks_.take(line) && !is_ending && !line.empty()) observer_.note(line);
      }
    }
    for (const Pulse& pulse : relayed_.take_pulses()) {
      const std::string rank = fmt::format("rank {}", pulse.rank);
      unwatched_.erase(rank);
      if (!pulse.whereabouts.empty()) unwatched_.emplace(rank, LastPulse{pulse, clock_.now()});
    }
    return true;
  }

  /// True while any process is alive.
  bool watch() {
    if (signals_.read()) pause();
    const double now = clock_.now();
    bool any_alive = false;
    for (Process& process : processes_) {
      any_alive |= !process.status();
      if (process.status().value_or(0) == 0 || ended_at_ || first_failed_ != nullptr) continue;
      first_failed_ = &process;
      failed_at_ = now;
    }
    if (!ended_at_) {
      pass_on_stop(now);
      find_silent_rank(now);
      const bool has_failed = first_failed_ != nullptr && (relayed_.error() || now > failed_at_ + time_for_a_verdict);
      if (is_interrupted_ || silent_rank_ || has_whole_verdict(now) || has_failed) {
        ended_at_ = now;
        for (Process& process : processes_) process.end();
      }
    } else if (now > *ended_at_ + time_to_end) {
      signal_all(SIGKILL);
    }
    return any_alive;
  }

  /// After any other error that the ranks relay, they leave by themselves.
  bool has_whole_verdict(double now) {
    if (!relayed_.error() || relayed_.error()->status() != ExitStatus::rank_lost) return false;
    verdict_at_ = verdict_at_.value_or(now);
    // mpirun says what ended a rank as it exits, unless it is hurried.
    const bool lacks_cause = std::string_view(relayed_.error()->what()).find(watch::unknown_cause) != std::string::npos;
    return !lacks_cause || now > *verdict_at_ + time_for_a_cause;
  }

  void signal_all(int signal) {
    for (Process& process : processes_) process.send_signal(signal);
  }

  void pause() {
    signal_all(SIGTSTP);
    std::raise(SIGSTOP);
    signal_all(SIGCONT);
  }

  void pass_on_stop(double now) {
    if (!signals_.asks_to_stop()) return;
    asked_to_stop_at_ = asked_to_stop_at_.value_or(now);
    if (relayed_.has_updated() && !std::exchange(has_passed_on_stop_, true)) {
      // mpirun hands this signal to the ranks, whereas after a SIGTERM it would kill them.
      signal_all(SIGUSR1);
      observer_.note(stopping_note);
    }
    is_interrupted_ =
        signals_.insists() || (!has_passed_on_stop_ && now > *asked_to_stop_at_ + time_for_a_line_to_arrive);
  }

  /// A lone rank, or one that has not yet met the others, has no judge but this.
  void find_silent_rank(double now) {
    // Not at every line, or the work would grow with the square of the ranks.
    if (now < next_search_at_) return;
    next_search_at_ = now + poll_milliseconds / 1000.0;
    const auto oldest = std::ranges::min_element(unwatched_, {}, [](const auto& entry) { return entry.second.time; });
    if (oldest == unwatched_.end() || relayed_.error()) return;
    if (now - oldest->second.time < timeout_ + 2 * time_for_a_line_to_arrive) return;
    const Pulse& pulse = oldest->second.pulse;
    silent_rank_.emplace(ExitStatus::rank_lost,
                         fmt::format("rank {} on {} stalled: it has been silent for {:g} s (parallel.timeout). It is "
                                     "stopped, frozen or cut off. It was last seen {}.",
                                     pulse.rank, pulse.host, timeout_, pulse.whereabouts));
  }

  std::optional<Death> death() const {
    if (first_failed_ != nullptr && WIFSIGNALED(*first_failed_->status()))
      return Death{.rank = first_failed_->name(), .signal = WTERMSIG(*first_failed_->status())};
    return remarks_.death();
  }

  /// The ranks see that one of them has gone, but only its parent knows why.
  Error with_cause(const Error& verdict) const {
    std::string text = verdict.what();
    const std::optional<Death> dead = death();
    const std::size_t place = text.find(watch::unknown_cause);
    if (!dead || place == std::string::npos || !text.starts_with(dead->rank + " ")) return verdict;
    text.replace(place, watch::unknown_cause.size(),
                 fmt::format("it was ended by signal {} ({})", dead->signal, ::strsignal(dead->signal)));
    if (dead->signal == SIGKILL)
      text += " The system may have run out of memory: check its log, and lower train.micro_batch if so.";
    return {verdict.status(), text};
  }

  /// For when no rank has given a verdict.
  Error explain_failure() const {
    if (const std::optional<Death> dead = death()) {
      const auto last = unwatched_.find(dead->rank);
      const Pulse pulse = last == unwatched_.end() ? Pulse{.host = dead->host} : last->second.pulse;
      return with_cause({ExitStatus::rank_lost,
                         fmt::format("{}{} was lost: {}.{}", dead->rank, pulse.host.empty() ? "" : " on " + pulse.host,
                                     watch::unknown_cause,
                                     pulse.whereabouts.empty() ? "" : " It was last seen " + pulse.whereabouts + ".")});
    }
    const std::string remarks = remarks_.text();
    return {ExitStatus::rank_lost,
            fmt::format("a rank was lost or could not start: {} ended with status {}.{}", first_failed_->name(),
                        WEXITSTATUS(*first_failed_->status()), remarks.empty() ? "" : " It says: \"" + remarks + "\"")};
  }

  Observer& observer_;
  HeldSignals& signals_;
  double timeout_;
  RelayReader relayed_;
  LauncherRemarks remarks_;
  std::optional<local::SharedMemory> meeting_place_;
  std::list<Process> processes_;
  watch::WakingClock clock_;
  std::map<std::string, LastPulse> unwatched_;  // by "rank 3"
  double next_search_at_ = 0;

  Process* first_failed_ = nullptr;
  double failed_at_ = 0;
  std::optional<double> verdict_at_;
  std::optional<Error> silent_rank_;
  std::optional<double> asked_to_stop_at_;
  bool has_passed_on_stop_ = false;
  bool is_interrupted_ = false;
  std::optional<double> ended_at_;
};

}  // namespace

void supervise(const std::vector<ProcessSpec>& specs, Observer& observer, const Supervision& options) {
  // With SIGCHLD ignored, as some job runners leave it, children would have no status to read.
  std::signal(SIGCHLD, SIG_DFL);
  HeldSignals signals;
  for (std::int64_t restarts = 0;; ++restarts) {
    const std::optional<Error> error = Attempt(specs, observer, signals, options.timeout).run();
    if (!error) return;
    if (error->status() != ExitStatus::rank_lost) throw Error(*error);
    if (restarts == options.max_restarts || signals.asks_to_stop())
      throw Error(ExitStatus::rank_lost, error->what() + options.advice);
    observer.warn(
        fmt::format("{} Starting again: restart {} of {}.", error->what(), restarts + 1, options.max_restarts));
    // Ranks that were out of reach end themselves, and one of them may still hold the output folder.
    std::this_thread::sleep_for(std::chrono::seconds(specs.front().is_launcher ? 2 : 0));
  }
}

}  // namespace keel
