keel_layer(optim UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_config keel_kernels)
