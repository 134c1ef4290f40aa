keel_test(launch SOURCES launch_test.cpp)

add_executable(faulty_keel faulty_keel.cpp)
target_compile_options(faulty_keel PRIVATE -O0)
target_link_libraries(faulty_keel PRIVATE keel::keel)
set_target_properties(faulty_keel PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
