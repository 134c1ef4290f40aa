keel_test(train SOURCES cadence_test.cpp mfu_meter_test.cpp LIBRARIES keel_models)
