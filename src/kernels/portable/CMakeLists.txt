keel_layer(kernels_portable UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_base LibTorch::LibTorch
  PRIVATE keel_device)
