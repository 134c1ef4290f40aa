#include "train/guards/incident_log.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/json.h"

namespace keel {
namespace {

constexpr int incident_version = 1;

}  // namespace

IncidentLog::IncidentLog(const fs::path& output_folder, bool starts_anew) : path_(output_folder / incidents_name) {
  if (starts_anew) fs::remove(path_);
  if (!fs::exists(path_)) return;
  std::ifstream lines(path_, std::ios::binary);
  std::uintmax_t whole = 0;
  // A crash may leave a last line with no line end.
  for (std::string line; std::getline(lines, line) && !lines.eof(); whole += line.size() + 1)
    written_.insert(hash64(line));
  fs::resize_file(path_, whole);
}

void IncidentLog::add(const Incident& incident) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const Json fields{{"version", incident_version},
                    {"step", incident.step},
                    {"kind", incident.kind},
                    {"message", incident.message()},
                    {"block", or_null(incident.block)},
                    {"pass", or_null(incident.pass)},
                    {"records", incident.records}};
  // A file's name need not be UTF-8.
  const std::string line = fields.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (!written_.insert(hash64(line)).second) return;
  File file = File::extend(path_);
  file.write(line + "\n");
  file.sync();
}

}  // namespace keel
