keel_layer(optim
  SOURCES optimizer.cpp schedule.cpp
  PUBLIC keel_config keel_kernels)
