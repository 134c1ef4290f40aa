keel_test(compat SOURCES effects_test.cpp import_test.cpp)
