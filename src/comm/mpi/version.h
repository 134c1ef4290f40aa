#pragma once

#include <optional>
#include <string>

namespace keel::mpi {

struct Version {
  std::string running;  ///< The library's own words.
  std::string built;    ///< "5.0", the series of the Open MPI headers, or "" with another MPI.
};

/// None if keel was built without MPI. It starts nothing.
std::optional<Version> version();

}  // namespace keel::mpi
