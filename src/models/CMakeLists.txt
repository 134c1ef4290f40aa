keel_layer(models UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_nn)
