pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)
target_sources(keel_data PRIVATE dataset_card.cpp file_kinds.cpp local_files.cpp slices.cpp splits.cpp ../table_header.cpp)
target_link_libraries(keel_data PRIVATE keel_hub PkgConfig::zstd)
