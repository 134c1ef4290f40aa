add_library(keel_plan INTERFACE)
target_link_libraries(keel_plan INTERFACE keel_train)
