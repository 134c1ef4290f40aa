# A project of its own: it needs nothing of keel but the installed package.
cmake_minimum_required(VERSION 3.25)
project(keel_example LANGUAGES CXX)

find_package(keel 0.1 REQUIRED)

add_library(example MODULE arithmetic.cpp granite.cpp plugin.cpp smoothed_loss.cpp starcoder2.cpp)
target_link_libraries(example PRIVATE keel::keel)

add_executable(train_until train_until.cpp)
target_link_libraries(train_until PRIVATE keel::keel)
