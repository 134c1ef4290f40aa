keel_test(compat SOURCES import_test.cpp)
