keel_test(config SOURCES run_file_test.cpp)
