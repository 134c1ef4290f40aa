keel_layer(models UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_nn)
