keel_layer(fuzz_targets UNITY
  SOURCES answer_targets.cpp data_targets.cpp model_targets.cpp mutation.cpp pickle_target.cpp target.cpp
          text_targets.cpp
  PUBLIC keel_base
  PRIVATE keel_compat keel_run)
target_include_directories(keel_fuzz_targets PRIVATE "${PROJECT_SOURCE_DIR}/tests/unit")
target_compile_definitions(keel_fuzz_targets PRIVATE KEEL_PROJECT="${PROJECT_SOURCE_DIR}")
target_compile_options(keel_fuzz_targets PRIVATE -O0)

keel_test(fuzz_targets SOURCES properties_test.cpp)

# Other builds compile it too, so that it stays in order.
add_library(fuzz_entry_points OBJECT fuzzer.cpp)
target_include_directories(fuzz_entry_points PRIVATE "${PROJECT_SOURCE_DIR}/tests/unit")
target_compile_options(fuzz_entry_points PRIVATE -O0)
target_link_libraries(fuzz_entry_points PUBLIC keel_fuzz_targets)

if(KEEL_FUZZ)
  add_executable(keel_fuzz)
  target_link_libraries(keel_fuzz PRIVATE fuzz_entry_points)
  target_link_options(keel_fuzz PRIVATE -fsanitize=fuzzer)
endif()
