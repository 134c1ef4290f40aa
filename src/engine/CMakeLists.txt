keel_layer(engine UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_nn keel_optim)
