keel_test(checkpoint SOURCES footprint_test.cpp manifest_test.cpp LIBRARIES keel_plugin)
