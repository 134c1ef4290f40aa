pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

keel_layer(base UNITY
  SOURCES *.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::utf8proc PkgConfig::xxhash ${CMAKE_DL_LIBS})
target_compile_definitions(keel_base PUBLIC KEEL_VERSION="${PROJECT_VERSION}")
