keel_test(data SOURCES batch_test.cpp reading_test.cpp samples_test.cpp token_cache_test.cpp)

if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/compose/CMakeLists.txt")
  add_subdirectory(compose)
endif()
