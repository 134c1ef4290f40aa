find_package(Parquet CONFIG REQUIRED)
keel_module(arrow SOURCES arrow_rows.cpp LIBRARIES Parquet::parquet_shared simdjson::simdjson)
add_dependencies(keel_data keel_arrow)
set(arrow_module "${arrow_module}" PARENT_SCOPE)
