add_subdirectory(portable)
add_subdirectory(cpu)
add_subdirectory(cuda)

keel_layer(kernels UNITY
  SOURCES accelerator.cpp autograd.cpp cuda_device.cpp local_device.cpp memory_pool.cpp offload_file.cpp storage.cpp
          traced_kernels.cpp
  PUBLIC keel_comm keel_config LibTorch::LibTorch
  PRIVATE keel_kernels_portable keel_kernels_cpu keel_kernels_cuda)
