add_subdirectory(portable)
add_subdirectory(cpu)
add_subdirectory(cuda)

keel_layer(kernels UNITY COLD TENSORS
  SOURCES *.cpp EXCEPT cpu/ cuda/ portable/
  PUBLIC keel_device
  PRIVATE keel_kernels_portable keel_kernels_cpu keel_kernels_cuda)
