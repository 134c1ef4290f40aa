keel_layer(kernels_portable UNITY
  SOURCES attention.cpp portable_kernels.cpp
  PUBLIC keel_base LibTorch::LibTorch)
