keel_test(hub SOURCES hub_test.cpp)
target_compile_definitions(hub_tests PRIVATE $<$<BOOL:${KEEL_WITH_CURL}>:KEEL_WITH_CURL>)
