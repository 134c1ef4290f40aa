keel_layer(methods UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_checkpoint keel_report)
