target_sources(keel_train PRIVATE incident_log.cpp pinpoint.cpp reports.cpp rollbacks.cpp trace.cpp update_guard.cpp)
