#include "comm/watch/switchboard.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/text.h"
#include "comm/listener.h"
#include "comm/watch/beat.h"

namespace keel::watch {
namespace {

std::string random_word() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}", source(), source(), source());
}

void allow_open_files(int connections) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
  constexpr rlim_t other_files = 100;
  if (limit.rlim_max < connections + other_files) {
    throw failure("watching {} takes as many open files, but the limit is {}. Raise it, as with `ulimit -Hn {}`.",
                  counted(connections, "rank"), limit.rlim_max, 4 * connections + 1024);
  }
}

void poll_for_input(int poller, int descriptor) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
  ::epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event);
}

}  // namespace

Switchboard::Switchboard(const Placement& placement, const Gather& gather)
    : rank_(placement.rank),
      deputy_(placement.ranks - 1),
      hosts_(gather(own_host_name())),
      poller_(::epoll_create1(EPOLL_CLOEXEC)) {
  const auto elsewhere = std::find_if(hosts_.rbegin(), hosts_.rend(), [&](auto& host) { return host != hosts_[0]; });
  if (elsewhere != hosts_.rend()) deputy_ = static_cast<int>(hosts_.rend() - elsewhere) - 1;

  const bool is_judge = rank_ == 0 || rank_ == deputy_;
  const std::string address = address_in_run(placement, gather, is_judge);
  const std::vector<std::string> cards =
      gather(is_judge ? pack({random_word(), random_word(), pack(listen(address))}) : "");
  greeting_ = unpack(cards[0]).at(0);
  password_ = unpack(cards[0]).at(1);
  for (const int judge : {0, deputy_}) {
    if (judge != rank_) call(judge, unpack(unpack(cards[judge]).at(2)));
  }
}

Switchboard::~Switchboard() {
  if (listener_ >= 0) ::close(listener_);
  ::close(poller_);
}

std::vector<std::string> Switchboard::listen(const std::string& address) {
  allow_open_files(static_cast<int>(hosts_.size()));
  Listener listener(address);
  listener_ = listener.release();
  ::fcntl(listener_, F_SETFL, O_NONBLOCK);
  poll_for_input(poller_, listener_);
  return {std::to_string(listener.port()), address};
}

void Switchboard::call(int judge, const std::vector<std::string>& card) {
  if (const int descriptor = dial(card.at(1), parse_count(card[0]).value()); descriptor >= 0) add(descriptor, judge);
}

Switchboard::Peer& Switchboard::add(int descriptor, std::optional<int> dialled) {
  poll_for_input(poller_, descriptor);
  return peers_.try_emplace(descriptor, descriptor, dialled).first->second;
}

void Switchboard::accept_callers() {
  for (int caller = 0; (caller = ::accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
    add(caller, std::nullopt).link.send(pack({greeting_, std::to_string(rank_)}));
}

bool Switchboard::introduce(Peer& peer, const std::string& line) {
  const std::vector<std::string> fields = unpack(line);
  const int rank = fields.size() == 2 ? parse_count(fields[1]).value_or(-1) : -1;
  if (rank < 0 || rank >= std::ssize(hosts_) || fields[0] != (peer.is_judge ? greeting_ : password_)) return false;
  if (peer.is_judge) {
    if (rank != peer.rank) return false;
    peer.link.send(pack({password_, std::to_string(rank_)}));
  }
  peer.rank = rank;
  peer.is_known = true;
  return true;
}

std::vector<Switchboard::Event> Switchboard::receive() {
  std::vector<epoll_event> ready(peers_.size() + 1);
  ready.resize(std::max(::epoll_wait(poller_, ready.data(), static_cast<int>(ready.size()), 0), 0));
  std::vector<Event> events;
  for (const epoll_event& event : ready) {
    const int descriptor = event.data.fd;
    if (descriptor == listener_) {
      accept_callers();
      continue;
    }
    Peer& peer = peers_.at(descriptor);
    std::vector<std::string> lines;
    bool is_open = peer.link.receive(lines);
    for (std::string& line : lines) {
      if (peer.is_known) {
        events.push_back({peer.rank, peer.is_judge, std::move(line)});
      } else if (!introduce(peer, line)) {
        is_open = false;
        break;
      }
    }
    if (is_open) continue;
    if (peer.is_known) events.push_back({peer.rank, peer.is_judge, std::nullopt});
    peers_.erase(descriptor);
  }
  return events;
}

void Switchboard::tell(bool judges, std::string_view line) {
  for (auto& [descriptor, peer] : peers_) {
    if (peer.is_known && peer.is_judge == judges) peer.link.send(line);
  }
}

}  // namespace keel::watch
