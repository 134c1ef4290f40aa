keel_plugin(device_simulated SOURCES collectives.cpp kernels.cpp machine.cpp operators.cpp plugin.cpp runtime.cpp)
target_compile_options(keel_device_simulated PRIVATE -O1)
# Not in lib/keel/, where every run would find it.
set_target_properties(keel_device_simulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

# It links to the shared library, as the plug-in does.
add_executable(simulator_tests traps_test.cpp)
target_include_directories(simulator_tests PRIVATE "${PROJECT_SOURCE_DIR}/tests/unit")
target_compile_options(simulator_tests PRIVATE -O0)
target_compile_definitions(simulator_tests PRIVATE KEEL_SIMULATOR="$<TARGET_FILE:keel_device_simulated>")
target_link_libraries(simulator_tests PRIVATE keel::keel GTest::gmock GTest::gtest_main)
set_target_properties(simulator_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
add_dependencies(simulator_tests keel_device_simulated)
add_test(NAME simulator COMMAND simulator_tests --gtest_brief=1)
