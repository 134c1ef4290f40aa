find_package(simdjson REQUIRED)

keel_test(jinja SOURCES template_test.cpp LIBRARIES simdjson::simdjson)

add_executable(render_templates render_templates.cpp)
target_compile_options(render_templates PRIVATE -O0)
target_link_libraries(render_templates PRIVATE keel_jinja)
set_target_properties(render_templates PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
