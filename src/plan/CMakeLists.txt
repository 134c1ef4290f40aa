keel_layer(plan UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_train)
