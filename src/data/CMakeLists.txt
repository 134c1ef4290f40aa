find_package(simdjson REQUIRED)

keel_layer(data
  SOURCES batch_order.cpp batch_plan.cpp block_reader.cpp dataset.cpp document.cpp file_format.cpp record.cpp
          sample_builder.cpp source_files.cpp source_reader.cpp text_stream.cpp token_cache.cpp
  PUBLIC keel_config
  PRIVATE simdjson::simdjson)

if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/compose/CMakeLists.txt")
  add_subdirectory(compose)
endif()
