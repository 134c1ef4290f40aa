#include "comm/mpi/version.h"

#include <fmt/format.h>

#ifdef KEEL_WITH_MPI
#include <mpi.h>
#endif

namespace keel::mpi {

std::optional<Version> version() {
#ifdef KEEL_WITH_MPI
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  Version found{.running = text.substr(0, text.find_first_of(std::string_view(",\n\0", 3)))};
#ifdef OMPI_MAJOR_VERSION
  found.built = fmt::format("{}.{}", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION);
#endif
  return found;
#else
  return std::nullopt;
#endif
}

}  // namespace keel::mpi
