find_package(yaml-cpp REQUIRED)

keel_layer(config UNITY COLD
  SOURCES data_fields.cpp fields.cpp node.cpp run_file.cpp scalars.cpp settings.cpp validation.cpp
  PUBLIC keel_base
  PRIVATE yaml-cpp::yaml-cpp)
