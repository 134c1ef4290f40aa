find_package(yaml-cpp REQUIRED)

keel_layer(config
  SOURCES fields.cpp run_file.cpp settings.cpp validation.cpp
  PUBLIC keel_base
  PRIVATE yaml-cpp::yaml-cpp)
