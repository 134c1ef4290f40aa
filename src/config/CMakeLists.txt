find_package(yaml-cpp REQUIRED)

keel_layer(config UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_base
  PRIVATE yaml-cpp::yaml-cpp)
