keel_layer(optim UNITY COLD
  SOURCES optimizer.cpp schedule.cpp
  PUBLIC keel_config keel_kernels)
