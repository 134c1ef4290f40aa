keel_layer(train UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_methods keel_run_data)
