keel_layer(kernels_portable UNITY
  SOURCES *.cpp
  PUBLIC keel_base LibTorch::LibTorch)
