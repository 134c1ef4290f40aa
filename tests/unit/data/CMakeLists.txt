find_package(ZLIB REQUIRED)

keel_test(data
  SOURCES batch_test.cpp conversations_test.cpp reading_test.cpp record_fields_test.cpp samples_test.cpp splits_test.cpp
          side_inputs_test.cpp templates_test.cpp token_cache_test.cpp chat/named_templates_test.cpp
          chat/generated_answers_test.cpp chat/turn_ends_test.cpp
  LIBRARIES ZLIB::ZLIB PkgConfig::zstd)
target_compile_definitions(data_tests PRIVATE KEEL_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}"
                                              $<$<BOOL:${KEEL_WITH_PARQUET}>:KEEL_WITH_PARQUET>)

add_subdirectory(compose)
add_subdirectory(jinja)
