keel_layer(device UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_comm)
