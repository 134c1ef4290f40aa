#pragma once

#include <string>
#include <vector>

#include "base/files.h"

// The machines of a multi-node run: DeepSpeed's hostfile, and its --include and --exclude.
namespace keel {

constexpr int most_slots = 4096;

struct Host {
  std::string name;
  std::vector<int> slots;  ///< Ascending. A slot takes one rank and, on GPUs, the visible device of its number.

  bool operator==(const Host&) const = default;
};

using Hosts = std::vector<Host>;

/// In file order.
Hosts read_hostfile(const fs::path& path);

/// A filter is "HOST[:SLOT,...]" joined by "@". Hosts keep their order, and those left with no slot are dropped.
Hosts include_slots(const Hosts& hosts, const std::string& filter);
Hosts exclude_slots(const Hosts& hosts, const std::string& filter);

/// The first `count` slots.
Hosts first_slots(const Hosts& hosts, int count);

int count_slots(const Hosts& hosts);

}  // namespace keel
