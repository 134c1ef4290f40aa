find_package(simdjson REQUIRED)

keel_layer(data
  SOURCES batch_order.cpp batch_plan.cpp block_reader.cpp dataset.cpp document.cpp file_format.cpp record.cpp
          run_data.cpp sample_builder.cpp text_stream.cpp token_cache.cpp
  PUBLIC keel_config
  PRIVATE simdjson::simdjson)
