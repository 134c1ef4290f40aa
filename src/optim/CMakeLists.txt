keel_layer(optim UNITY COLD
  SOURCES elementwise.cpp lomo.cpp loss_scaler.cpp muon.cpp optimizer.cpp rounding.cpp schedule.cpp
  PUBLIC keel_config keel_kernels)
