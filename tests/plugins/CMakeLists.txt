keel_plugin(test_entries SOURCES test_entries.cpp)

# tests/peers/test_library.py builds the example against the installed package. These are for the linter.
add_library(example_sources OBJECT EXCLUDE_FROM_ALL)
file(GLOB sources "${PROJECT_SOURCE_DIR}/examples/plugin/*.cpp")
target_sources(example_sources PRIVATE ${sources})
target_link_libraries(example_sources PRIVATE keel::keel)
set_target_properties(example_sources PROPERTIES UNITY_BUILD ON)
target_compile_options(keel_test_entries PRIVATE -O0)
