keel_layer(kernels_portable
  SOURCES attention.cpp portable_kernels.cpp
  PUBLIC keel_base LibTorch::LibTorch)
