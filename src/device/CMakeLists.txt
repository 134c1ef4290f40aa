keel_layer(device UNITY
  SOURCES *.cpp
  PUBLIC keel_comm)
