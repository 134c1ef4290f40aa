keel_test(train SOURCES peak_share_test.cpp)
