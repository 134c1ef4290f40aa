keel_layer(plan UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_train)
