add_executable(dump_pixels dump_pixels.cpp)
target_link_libraries(dump_pixels PRIVATE keel_models)
set_target_properties(dump_pixels PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
