find_package(ZLIB REQUIRED)

keel_test(report SOURCES report_test.cpp LIBRARIES ZLIB::ZLIB)
