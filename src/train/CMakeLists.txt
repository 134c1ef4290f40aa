keel_layer(train UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_methods keel_run_data)
