keel_test(plan SOURCES plan_test.cpp)
