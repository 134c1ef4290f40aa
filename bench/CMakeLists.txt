add_executable(keel_peak EXCLUDE_FROM_ALL peak.cpp)
target_include_directories(keel_peak PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(keel_peak PRIVATE keel_base hwy::hwy OpenMP::OpenMP_CXX)

add_executable(keel_kernel_bench EXCLUDE_FROM_ALL kernels.cpp)
target_link_libraries(keel_kernel_bench PRIVATE keel_kernels_cpu keel_kernels_portable hwy::hwy)
