keel_test(engine SOURCES memory_test.cpp partition_test.cpp program_test.cpp LIBRARIES keel_run)
