keel_test(train SOURCES cadence_test.cpp peak_share_test.cpp LIBRARIES keel_models)
