# What `make cuda-check` needs besides keel. docs/internals/cuda.md is the guide.
if(NOT KEEL_WITH_NCCL)
  # For the linter.
  add_library(stand_in_sources OBJECT EXCLUDE_FROM_ALL plugin.cpp)
  target_link_libraries(stand_in_sources PRIVATE keel::keel)
  return()
endif()

add_library(keel_cuda_stand_ins SHARED
  stand_ins/cublas.cpp stand_ins/cudnn.cpp stand_ins/driver.cpp stand_ins/machine.cpp stand_ins/nccl.cpp
  stand_ins/runtime_devices.cpp stand_ins/runtime_launches.cpp stand_ins/runtime_memory.cpp stand_ins/runtime_streams.cpp)
target_include_directories(keel_cuda_stand_ins SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${LibTorch_NVIDIA_INCLUDE_DIRS})
target_compile_definitions(keel_cuda_stand_ins PRIVATE KEEL_WITH_CUDA)
target_compile_options(keel_cuda_stand_ins PRIVATE -O0)
target_link_libraries(keel_cuda_stand_ins PRIVATE fmt::fmt ${CMAKE_DL_LIBS})

keel_plugin(device_stand_in SOURCES plugin.cpp LIBRARIES keel_cuda_stand_ins)
target_compile_options(keel_device_stand_in PRIVATE -O0)
# Not in lib/keel/, where every run would find the plug-in.
set_target_properties(keel_cuda_stand_ins keel_device_stand_in PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests" EXCLUDE_FROM_ALL ON)
