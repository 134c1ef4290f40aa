find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(OpenMP REQUIRED GLOBAL)

keel_layer(kernels_cpu
  SOURCES *.cpp
  PUBLIC keel_kernels_portable
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
