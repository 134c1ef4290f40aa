keel_layer(methods UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_checkpoint keel_report)
