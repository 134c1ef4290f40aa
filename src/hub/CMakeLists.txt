keel_layer(hub UNITY
  SOURCES *.cpp EXCEPT content_hash_openssl http_
  PUBLIC keel_base)

if(KEEL_WITH_CURL)
  find_package(CURL 7.85 REQUIRED)
  find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
  target_sources(keel_hub PRIVATE content_hash_openssl.cpp http_curl.cpp)
  target_link_libraries(keel_hub PRIVATE CURL::libcurl OpenSSL::Crypto)
else()
  target_sources(keel_hub PRIVATE http_absent.cpp)
endif()

# This layer waits on the network, so optimising it would only lengthen the build.
target_compile_options(keel_hub PRIVATE -O0)
