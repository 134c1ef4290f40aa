#include "cli/launch/supervisor.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <list>
#include <sstream>

#include "base/text.h"
#include "cli/relay.h"

namespace keel {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto time_to_stop = 5s;
constexpr int poll_milliseconds = 50;
constexpr const char* resume_advice = "The same command resumes from the last checkpoint.";

/// While it lives, the signals that ask a program to stop are held back and can be read.
class StopSignals {
 public:
  StopSignals() {
    sigset_t stops;
    ::sigemptyset(&stops);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
      // nohup's choice stands.
      struct sigaction action{};
      if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) ::sigaddset(&stops, signal);
    }
    ::pthread_sigmask(SIG_BLOCK, &stops, &earlier_mask_);
    descriptor_ = ::signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals() {
    ::close(descriptor_);
    ::pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
    if (received_ != 0) std::raise(received_);
  }

  bool any_came() {
    if (signalfd_siginfo info{}; ::read(descriptor_, &info, sizeof(info)) > 0)
      received_ = static_cast<int>(info.ssi_signo);
    return received_ != 0;
  }

 private:
  sigset_t earlier_mask_{};
  int descriptor_;
  int received_ = 0;
};

Error killed(const std::string& who, int signal) {
  const char* cause = signal == SIGKILL
                          ? " The system may have run out of memory: check its log, and lower train.micro_batch if so."
                          : "";
  return {ExitStatus::rank_lost, fmt::format("{} was lost: it was ended by signal {} ({}).{} {}", who, signal,
                                             ::strsignal(signal), cause, resume_advice)};
}

/// mpirun explains itself in paragraphs between lines of dashes. They are held back, since they would bury a rank's
/// own message.
class LauncherRemarks {
 public:
  /// False if the line is not part of such a paragraph.
  bool take(const std::string& line) {
    const bool is_rule = line.starts_with("----------------");
    if (is_rule) in_paragraph_ = !in_paragraph_;
    std::istringstream stream(line);
    for (std::string word; in_paragraph_ && !is_rule && stream >> word;) words_.push_back(word);
    return is_rule || in_paragraph_;
  }

  std::string text() const { return printable(join(words_, " "), 1000); }

  /// From "process rank 1 with PID 99 on node a exited on signal 9".
  std::optional<Error> lost_rank() const {
    const std::string rank = word_after("process", "rank");
    const std::optional<int> signal = parse_count(word_after("on", "signal"));
    if (rank.empty() || !signal) return std::nullopt;
    return killed(fmt::format("rank {} on {}", rank, word_after("on", "node")), *signal);
  }

 private:
  std::string word_after(std::string_view first, std::string_view second) const {
    for (std::size_t i = 2; i < words_.size(); ++i) {
      if (words_[i - 2] == first && words_[i - 1] == second) return words_[i];
    }
    return "";
  }

  bool in_paragraph_ = false;
  std::vector<std::string> words_;
};

class Supervisor {
 public:
  Supervisor(const std::vector<ProcessSpec>& specs, Observer& observer) : observer_(observer), relayed_(observer) {
    for (const ProcessSpec& spec : specs) processes_.emplace_back(spec);
  }

  void run() {
    // Output is drained after the last exit, but a grandchild that keeps a pipe open is not waited for.
    for (bool any_alive = true; read_output(any_alive ? poll_milliseconds : 0) || any_alive;) any_alive = watch();
    if (signals_.any_came()) return;
    if (relayed_.error()) throw *relayed_.error();
    if (first_failed_ != nullptr) throw explain(*first_failed_);
    if (!remarks_.text().empty()) observer_.warn("mpirun says: " + remarks_.text());
  }

 private:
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
      for (const std::string& line : readers[i]->read()) {
        // What libraries print is of no use once the run is being ended.
        if (!relayed_.read(line) && !remarks_.take(line) && !deadline_ && !relayed_.error() && !line.empty())
          observer_.note(line);
      }
    }
    return true;
  }

  /// True while any process is alive.
  bool watch() {
    bool any_alive = false;
    for (Process& process : processes_) {
      any_alive |= !process.status();
      if (process.status().value_or(0) != 0 && !deadline_ && first_failed_ == nullptr) first_failed_ = &process;
    }
    if (!deadline_ && (first_failed_ != nullptr || signals_.any_came())) {
      deadline_ = Clock::now() + time_to_stop;
      for (Process& process : processes_) process.send_signal(SIGTERM);
    }
    if (deadline_ && Clock::now() > *deadline_) {
      for (Process& process : processes_) process.send_signal(SIGKILL);
    }
    return any_alive;
  }

  Error explain(Process& process) const {
    const int status = process.status().value();
    if (WIFSIGNALED(status)) return killed(process.name(), WTERMSIG(status));
    if (const std::optional<Error> lost = remarks_.lost_rank()) return *lost;
    const std::string remarks = remarks_.text();
    return {ExitStatus::rank_lost,
            fmt::format("a rank was lost or could not start: {} ended with status {}.{} {}", process.name(),
                        WEXITSTATUS(status), remarks.empty() ? "" : " It says: \"" + remarks + "\"", resume_advice)};
  }

  StopSignals signals_;  // First, so that it raises a signal only after the processes are gone.
  Observer& observer_;
  RelayReader relayed_;
  LauncherRemarks remarks_;
  std::list<Process> processes_;
  Process* first_failed_ = nullptr;
  std::optional<Clock::time_point> deadline_;
};

}  // namespace

void supervise(const std::vector<ProcessSpec>& specs, Observer& observer) {
  // With SIGCHLD ignored, as some job runners leave it, children would have no status to read.
  std::signal(SIGCHLD, SIG_DFL);
  Supervisor(specs, observer).run();
}

}  // namespace keel
