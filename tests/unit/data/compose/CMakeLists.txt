keel_test(run_data SOURCES audit_test.cpp cache_folder_test.cpp copies_test.cpp megatron_test.cpp mixture_test.cpp)

add_executable(dump_samples dump_samples.cpp)
target_include_directories(dump_samples PRIVATE "${PROJECT_SOURCE_DIR}/tests/unit")
target_link_libraries(dump_samples PRIVATE keel_run_data)
set_target_properties(dump_samples PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
