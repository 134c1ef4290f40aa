keel_layer(report SOURCES metrics_log.cpp PUBLIC keel_config)
