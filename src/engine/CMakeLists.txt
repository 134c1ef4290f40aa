keel_layer(engine UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_nn keel_optim)
