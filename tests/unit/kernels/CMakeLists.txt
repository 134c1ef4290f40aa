keel_test(kernels_cpu
  SOURCES cpu_test.cpp portable_test.cpp
  LIBRARIES keel_kernels_portable hwy::hwy)
add_subdirectory(../../simulator "${PROJECT_BINARY_DIR}/tests/simulator")
