target_sources(keel_train PRIVATE)
