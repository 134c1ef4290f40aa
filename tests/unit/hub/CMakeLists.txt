keel_test(hub SOURCES hub_test.cpp)
