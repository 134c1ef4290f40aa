#include "comm/world.h"

#include <ATen/ops/zeros.h>

#include <filesystem>
#include <numeric>

#include "comm/connect.h"

namespace keel {

World::World(const Placement& placement, at::Device device)
    : World(placement, device, connect_hosts(placement, nullptr)) {}

World::World(const Placement& placement, at::Device device, std::unique_ptr<Transport> transport)
    : placement_(placement), transport_(std::move(transport)) {
  if (transport_ && (transport_->size() != size() || transport_->rank() != rank())) {
    throw bad_input(
        "the launcher started this process as rank {} of {}, but MPI sees it as rank {} of {}. CPU ranks need MPI: "
        "start them with `keel train -n`, mpirun, or `srun --mpi=pmix`. GPU ranks can use MASTER_ADDR and MASTER_PORT "
        "instead.",
        rank(), size(), transport_->rank(), transport_->size());
  }
  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  everyone_ = make_group("world", ranks);
  if (transport_ && !device.is_cpu()) hosts_ = transport_->make_host_group();
}

std::unique_ptr<Group> World::make_group(const std::string& name, const std::vector<int>& ranks) const {
  return ranks.size() == 1 ? make_lone_group() : transport_->make_group(name, ranks);
}

std::vector<std::string> World::gather_text(const std::string& text) const {
  if (size() == 1) return {text};
  const auto gather = [this](const Tensor& own) {
    const Tensor all = at::zeros({size(), own.numel()}, own.options());
    hosts().all_gather({{all, own}}).wait();
    return all;
  };
  const Tensor lengths = gather(at::zeros({1}, at::kLong).fill_(static_cast<std::int64_t>(text.size())));
  std::vector<std::string> texts(size());
  const auto longest = lengths.max().item<std::int64_t>();
  if (longest == 0) return texts;

  const Tensor padded = at::zeros({longest}, at::kByte);
  std::ranges::copy(text, static_cast<char*>(padded.data_ptr()));
  const Tensor all = gather(padded);
  for (int r = 0; r < size(); ++r) {
    texts[r].assign(static_cast<const char*>(all[r].data_ptr()), lengths[r].item<std::int64_t>());
  }
  return texts;
}

void World::together(const std::function<void()>& work) const {
  // The exit status as one digit, then the message.
  std::string outcome;
  try {
    work();
  } catch (const Error& error) {
    outcome = fmt::format("{}{}", static_cast<int>(error.status()), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    outcome = fmt::format("{}{}", static_cast<int>(ExitStatus::failed), error.what());
  }
  const std::vector<std::string> outcomes = gather_text(outcome);
  const auto failed = std::ranges::find_if(outcomes, [](const std::string& text) { return !text.empty(); });
  if (failed == outcomes.end()) return;
  const std::string who = failed == outcomes.begin() ? "" : fmt::format("rank {}: ", failed - outcomes.begin());
  throw SharedError(static_cast<ExitStatus>(failed->front() - '0'), who + failed->substr(1));
}

void World::shut_down() {
  hosts_.reset();
  everyone_.reset();
  if (transport_) transport_->shut_down();
  transport_.reset();
}

}  // namespace keel
