keel_test(plan SOURCES cuda_rehearsal_test.cpp overlap_test.cpp plan_test.cpp sketch_test.cpp small_pool_test.cpp
  LIBRARIES keel_models)
