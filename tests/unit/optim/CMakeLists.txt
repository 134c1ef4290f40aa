keel_test(optim SOURCES loss_scaler_test.cpp)
