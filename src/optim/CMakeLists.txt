keel_layer(optim UNITY COLD
  SOURCES loss_scaler.cpp optimizer.cpp schedule.cpp
  PUBLIC keel_config keel_kernels)
