# Every build has this back end, to rehearse it and to emulate it. Only KEEL_WITH_CUDA lets it reach a GPU.
keel_layer(kernels_cuda UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_kernels_portable)

if(KEEL_WITH_CUDA)
  if(NOT LibTorch_CUDA_LIBRARY)
    message(FATAL_ERROR "KEEL_WITH_CUDA needs the CUDA build of LibTorch, but ${LibTorch_CPU_LIBRARY} is for CPUs.")
  endif()
  keel_layer(kernels_cuda_device SOURCES device/*.cu)
  # Lets device code use std::array and dropout_mask.h.
  target_compile_options(keel_kernels_cuda_device PRIVATE --expt-relaxed-constexpr)
  target_link_libraries(keel_kernels_cuda PRIVATE keel_kernels_cuda_device)
  target_include_directories(keel_kernels_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(keel_kernels_cuda PRIVATE KEEL_WITH_CUDA)
endif()
