keel_test(checkpoint SOURCES manifest_test.cpp)
