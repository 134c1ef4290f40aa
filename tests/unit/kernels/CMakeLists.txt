keel_test(kernels_cpu
  SOURCES cpu_test.cpp portable_test.cpp strided_test.cpp
  LIBRARIES keel_kernels_portable hwy::hwy)
keel_test(kernels_cuda SOURCES cuda_test.cpp fp8_test.cpp gpu_team_test.cpp)
add_subdirectory(../../simulator "${PROJECT_BINARY_DIR}/tests/simulator")
