#include "checkpoint/shard_index.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "checkpoint/formats/file_blocks.h"
#include "data/place.h"

namespace keel {
namespace {

// Version 1 has no `before` or `after`.
constexpr int shard_index_version = 2;

/// Reads an index's lines, trusting none.
class IndexReader {
 public:
  IndexReader(const fs::path& folder, const Manifest& manifest, const PartitionVisitor& visit)
      : folder_(folder), manifest_(manifest), visit_(visit) {}

  void read() {
    const fs::path path = folder_ / model_files_name / shard_index_name;
    std::optional<File> file;
    require(complaint_of([&] { file = File::open(path); }).empty());
    std::string rest;
    read_in_blocks(*file, [&](std::string_view bytes) {
      for (std::size_t end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
        read_line(std::exchange(rest, {}).append(bytes.substr(0, end)));
        bytes.remove_prefix(end + 1);
      }
      rest += bytes;
    });
    require(has_heading_ && rest.empty());
  }

 private:
  void read_line(const std::string& text) {
    Json line;
    require(complaint_of([&] { line = parse_json_object(text, shard_index_name); }).empty());
    if (!std::exchange(has_heading_, true)) return check_version(line["version"]);
    const bool is_extra = line.contains("extra");
    const Json& name = line[is_extra ? "extra" : "tensor"];
    const std::map<std::string, Shape>& shapes = is_extra ? manifest_.extras : manifest_.shapes;
    const auto tensor = name.is_string() ? shapes.find(name.get<std::string>()) : shapes.end();
    require(tensor != shapes.end());
    visit_(tensor->first, is_extra, partition(line, tensor->second));
  }

  void check_version(const Json& version) const {
    require(version.is_number_unsigned() && version >= 1);
    if (version <= shard_index_version) return;
    throw bad_input("the index of {} is of a later format than version {}. Use a newer keel.", folder_.string(),
                    shard_index_version);
  }

  Partition partition(Json& line, const Shape& shape) const {
    Partition read;
    Json& ranges = line["box"];
    require(ranges.is_array() && ranges.size() == shape.size());
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      require(ranges[dim].is_array() && ranges[dim].size() == 2);
      const std::int64_t begin = number(ranges[dim][0], 0, shape[dim]);
      read.box.push_back({begin, number(ranges[dim][1], begin + 1, shape[dim])});
    }
    // Each limit keeps the last rank among those that wrote the checkpoint.
    const std::int64_t ranks = std::ssize(manifest_.shards);
    read.first_rank = number(line["first_rank"], 0, ranks - 1);
    read.rank_stride = number(line["rank_stride"], 1, ranks);
    const std::int64_t places = divide_up(ranks - read.first_rank, read.rank_stride);
    read.shards = number(line["shards"], 1, places);
    read.copies = number(line["copies"], 1, places / read.shards);
    constexpr std::int64_t most_elements = std::int64_t{1} << 60;
    if (line.contains("before")) read.before = number(line["before"], 0, most_elements);
    if (line.contains("after")) read.after = number(line["after"], 0, most_elements);
    const std::int64_t elements = read.before + volume(read.box) + read.after;
    read.part_size = number(line["part_size"], divide_up(elements, read.shards),
                            std::min(elements, (std::int64_t{1} << 62) / read.shards));
    return read;
  }

  std::int64_t number(const Json& value, std::int64_t least, std::int64_t most) const {
    require(value.is_number_unsigned() && std::cmp_greater_equal(value.get<std::uint64_t>(), least) &&
            std::cmp_less_equal(value.get<std::uint64_t>(), most));
    return value;
  }

  void require(bool holds) const {
    if (!holds) {
      throw DamagedCheckpoint(folder_,
                              fmt::format("{}/{} does not match the manifest", model_files_name, shard_index_name));
    }
  }

  const fs::path& folder_;
  const Manifest& manifest_;
  const PartitionVisitor& visit_;
  bool has_heading_ = false;
};

}  // namespace

std::string shard_index_heading() { return Json{{"version", shard_index_version}}.dump() + "\n"; }

std::string shard_index_line(const std::string& name, bool is_extra, const Partition& partition) {
  Json line{{is_extra ? "extra" : "tensor", name}, {"part_size", partition.part_size},
            {"shards", partition.shards},          {"copies", partition.copies},
            {"first_rank", partition.first_rank},  {"rank_stride", partition.rank_stride}};
  if (partition.before > 0) line["before"] = partition.before;
  if (partition.after > 0) line["after"] = partition.after;
  for (const Range& range : partition.box) line["box"].push_back(Json::array({range.begin, range.end}));
  return line.dump() + "\n";
}

void read_shard_index(const fs::path& folder, const Manifest& manifest, const PartitionVisitor& visit) {
  IndexReader(folder, manifest, visit).read();
}

}  // namespace keel
