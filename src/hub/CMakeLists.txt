keel_layer(hub UNITY SOURCES hub.cpp hub_cache.cpp hub_client.cpp hub_settings.cpp PUBLIC keel_base)

if(KEEL_WITH_CURL)
  find_package(CURL 7.85 REQUIRED)
  target_sources(keel_hub PRIVATE http_curl.cpp)
  target_link_libraries(keel_hub PRIVATE CURL::libcurl)
else()
  target_sources(keel_hub PRIVATE http_absent.cpp)
endif()

# This layer waits on the network, so optimising it would only lengthen the build.
target_compile_options(keel_hub PRIVATE -O0)
