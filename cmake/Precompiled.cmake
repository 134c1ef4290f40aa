# The headers that every layer with tensors begins with, compiled once with a COLD layer's flags. They would take a
# quarter of each such layer's time. Builds with sanitizers do without, and so also find a missing include.
if(KEEL_UNITY_BUILD AND NOT KEEL_SANITIZE)
  file(CONFIGURE OUTPUT precompiled.cpp CONTENT "")
  add_library(keel_precompiled OBJECT "${PROJECT_BINARY_DIR}/precompiled.cpp")
  target_compile_options(keel_precompiled PRIVATE -O1)
  target_link_libraries(keel_precompiled PRIVATE LibTorch::LibTorch fmt::fmt)
  target_precompile_headers(keel_precompiled PRIVATE
    <ATen/core/Tensor.h> <ATen/ops/empty.h> <ATen/ops/zeros.h> <fmt/format.h> <algorithm> <chrono> <filesystem> <fstream>
    <functional> <future> <map> <ranges> <set> <span> <sstream>)
endif()
