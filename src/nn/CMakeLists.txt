keel_layer(nn UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_comm keel_data keel_kernels)

# It draws every random weight.
set_source_files_properties(parameter.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
