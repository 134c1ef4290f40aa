#include "comm/watch/switchboard.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/io/open_files.h"
#include "base/text.h"
#include "comm/listener.h"
#include "comm/watch/beat.h"

namespace keel::watch {
namespace {

std::string random_word() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}{:08x}", source(), source(), source());
}

void poll_for_input(int poller, int descriptor) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = descriptor}};
  ::epoll_ctl(poller, EPOLL_CTL_ADD, descriptor, &event);
}

}  // namespace

Switchboard::Switchboard(const Placement& placement, const Confer& confer)
    : rank_(placement.rank), hosts_(placement.ranks), poller_(::epoll_create1(EPOLL_CLOEXEC)) {
  hosts_[rank_] = own_host_name();
  const std::string card = own_card(placement);
  const Decide become_judge = [&](const std::vector<std::string>& cards) { return listen(placement, cards); };
  const Decide become_first_judge = [&](const std::vector<std::string>& cards) {
    const std::string contact = become_judge(cards);
    const auto elsewhere = std::find_if(hosts_.rbegin(), hosts_.rend(), [&](auto& host) { return host != hosts_[0]; });
    const auto deputy = (elsewhere == hosts_.rend() ? placement.ranks : hosts_.rend() - elsewhere) - 1;
    return pack({random_word(), random_word(), std::to_string(deputy), contact});
  };
  const std::vector<std::string> terms = unpack(confer(card, become_first_judge, 0));
  greeting_ = terms.at(0);
  password_ = terms.at(1);
  deputy_ = std::stoi(terms.at(2));
  const std::string deputy_contact = confer(card, become_judge, deputy_);
  if (rank_ != 0) call(0, terms.at(3));
  if (rank_ != deputy_) call(deputy_, deputy_contact);
}

Switchboard::~Switchboard() {
  if (listener_ >= 0) ::close(listener_);
  ::close(poller_);
}

std::string Switchboard::listen(const Placement& placement, const std::vector<std::string>& cards) {
  std::ranges::transform(cards, hosts_.begin(), [](const std::string& card) { return card.substr(0, card.find(' ')); });
  allow_connections(placement.ranks, placement.ranks);
  const std::string address = address_in_run(placement, cards);
  Listener listener(address);
  listener_ = listener.release();
  ::fcntl(listener_, F_SETFL, O_NONBLOCK);
  poll_for_input(poller_, listener_);
  return pack({hosts_[rank_], std::to_string(listener.port()), address});
}

void Switchboard::call(int judge, const std::string& contact) {
  const std::vector<std::string> fields = unpack(contact);
  hosts_[judge] = fields.at(0);
  if (const int descriptor = dial(fields.at(2), std::stoi(fields[1])); descriptor >= 0) add(descriptor, judge);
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
  // A judge is woken by every beat, so a call must cost only what has come.
  constexpr int batch = 64;
  std::array<epoll_event, batch> ready{};
  std::vector<Event> events;
  for (std::size_t heard = 0; heard <= peers_.size(); heard += batch) {
    const int count = ::epoll_wait(poller_, ready.data(), batch, 0);
    for (int i = 0; i < count; ++i) ready[i].data.fd == listener_ ? accept_callers() : read(ready[i].data.fd, events);
    if (count < batch) break;
  }
  return events;
}

void Switchboard::read(int descriptor, std::vector<Event>& events) {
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
  if (is_open) return;
  if (peer.is_known) events.push_back({peer.rank, peer.is_judge, std::nullopt});
  peers_.erase(descriptor);
}

void Switchboard::tell(bool judges, std::string_view line) {
  for (auto& [descriptor, peer] : peers_) {
    if (peer.is_known && peer.is_judge == judges) peer.link.send(line);
  }
}

}  // namespace keel::watch
