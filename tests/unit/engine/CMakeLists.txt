keel_test(engine SOURCES members_test.cpp memory_test.cpp partition_test.cpp program_test.cpp LIBRARIES keel_models)
