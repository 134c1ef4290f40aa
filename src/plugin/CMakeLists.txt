keel_layer(plugin UNITY COLD
  SOURCES installed_devices.cpp plugins.cpp stamp.cpp
  PUBLIC keel_model keel_optim keel_run_data
  PRIVATE keel_public_headers ${CMAKE_DL_LIBS})
add_subdirectory(ascend)
