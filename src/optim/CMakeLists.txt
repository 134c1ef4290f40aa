keel_layer(optim UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_config keel_kernels)
