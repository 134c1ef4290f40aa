pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

keel_layer(base UNITY
  SOURCES draft_file.cpp files.cpp hash.cpp held_file.cpp json.cpp line_reader.cpp open_files.cpp parallel.cpp
          registry.cpp text.cpp trace.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::xxhash)
target_compile_definitions(keel_base PUBLIC KEEL_VERSION="${PROJECT_VERSION}")
