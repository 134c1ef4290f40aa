keel_test(cli SOURCES launch_test.cpp)
