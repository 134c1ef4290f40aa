find_package(simdjson REQUIRED)
find_package(ZLIB REQUIRED)

keel_layer(report UNITY
  SOURCES axis.cpp canvas.cpp chart.cpp curve.cpp event_log.cpp history.cpp lettering.cpp loss_plot.cpp
          metrics_log.cpp page.cpp run_digest.cpp
  PUBLIC keel_config
  PRIVATE simdjson::simdjson ZLIB::ZLIB)
# Its margins have the names of the plot's.
set_source_files_properties(chart.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
