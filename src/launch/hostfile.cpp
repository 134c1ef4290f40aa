#include "launch/hostfile.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

/// The name goes on ssh's command line, where anything else could be an option or a command.
bool is_host_name(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  return !name.starts_with('-') && std::ranges::all_of(name, is_allowed);
}

Host read_host(const std::string& name, const std::string& slots, const std::string& place, const std::string& line) {
  constexpr std::string_view key = "slots=";
  const std::string digits =
      slots.starts_with(key) ? slots.substr(key.size(), slots.find_first_not_of("0123456789", key.size()) - key.size())
                             : "";
  const std::optional<int> count = parse_count(digits);
  if (!count || *count > most_slots)
    throw bad_input("{}: `{}` is not of the form `HOST slots=N`, with N up to {}. Correct the line.", place,
                    printable(line), most_slots);
  if (!is_host_name(name))
    throw bad_input("{}: `{}` is not a host name. Use letters, digits, dots, hyphens and underscores.", place,
                    printable(name));
  Host host{name, std::vector<int>(*count)};
  std::iota(host.slots.begin(), host.slots.end(), 0);
  return host;
}

std::map<std::string, std::set<int>> read_filter(const Hosts& hosts, const std::string& filter, const char* flag) {
  std::map<std::string, std::set<int>> named;
  for (const std::string& term : split(filter, '@')) {
    const std::size_t colon = term.find(':');
    const auto host = std::ranges::find(hosts, term.substr(0, colon), &Host::name);
    if (host == hosts.end()) {
      std::vector<std::string> names;
      for (const Host& known : hosts) names.push_back(known.name);
      throw bad_input("{} names `{}`, which is not one of the hosts. Did you mean `{}`?", flag,
                      printable(term.substr(0, colon)), nearest(term.substr(0, colon), names));
    }
    if (colon == std::string::npos) {
      named[host->name].insert(host->slots.begin(), host->slots.end());
      continue;
    }
    for (const std::string& word : split(term.substr(colon + 1), ',')) {
      const int slot = parse_count(word).value_or(-1);
      if (!std::ranges::binary_search(host->slots, slot)) {
        throw bad_input("{} names slot `{}` of {}, which has {}, counted from 0. Correct it.", flag, printable(word),
                        host->name, counted(std::ssize(host->slots), "slot"));
      }
      named[host->name].insert(slot);
    }
  }
  return named;
}

Hosts without_empty(Hosts hosts) {
  std::erase_if(hosts, [](const Host& host) { return host.slots.empty(); });
  return hosts;
}

Hosts filter_slots(Hosts hosts, const std::string& filter, bool keeps_named) {
  const char* flag = keeps_named ? "--include" : "--exclude";
  auto named = read_filter(hosts, filter, flag);
  for (Host& host : hosts)
    std::erase_if(host.slots, [&](int slot) { return named[host.name].contains(slot) != keeps_named; });
  if (count_slots(hosts) == 0) throw bad_input("{} leaves no slot to run on. Leave at least one.", flag);
  return without_empty(std::move(hosts));
}

}  // namespace

Hosts read_hostfile(const fs::path& path) {
  Hosts hosts;
  std::map<std::string, int> first_lines;
  int number = 0;
  std::string text = read_text_file(path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  for (std::string& line : split(text, '\n')) {
    if (line.ends_with('\r')) line.pop_back();
    const std::string place = fmt::format("{}:{}", path.string(), ++number);
    std::string name;
    std::string slots;
    std::istringstream(line) >> name >> slots;
    if (name.empty() || name.starts_with('#')) continue;
    hosts.push_back(read_host(name, slots, place, line));
    if (!first_lines.emplace(name, number).second)
      throw bad_input("{}: {} is already on line {}. Keep one.", place, name, first_lines[name]);
  }
  if (count_slots(hosts) == 0)
    throw bad_input("{} lists no slots. Add lines of the form `HOST slots=N`.", path.string());
  return hosts;
}

Hosts include_slots(const Hosts& hosts, const std::string& filter) { return filter_slots(hosts, filter, true); }

Hosts exclude_slots(const Hosts& hosts, const std::string& filter) { return filter_slots(hosts, filter, false); }

Hosts first_slots(const Hosts& hosts, int count) {
  if (count > count_slots(hosts)) {
    throw bad_input("-n is {}, but the hosts have only {}. Lower it, or add slots.", count,
                    counted(count_slots(hosts), "slot"));
  }
  Hosts taken = hosts;
  for (Host& host : taken) {
    host.slots.resize(std::min<std::size_t>(host.slots.size(), count));
    count -= static_cast<int>(host.slots.size());
  }
  return without_empty(std::move(taken));
}

int count_slots(const Hosts& hosts) {
  return std::accumulate(hosts.begin(), hosts.end(), 0,
                         [](int sum, const Host& host) { return sum + static_cast<int>(host.slots.size()); });
}

}  // namespace keel
