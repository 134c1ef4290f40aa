keel_layer(run UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_hub keel_models keel_plan
  PRIVATE keel_public_headers ${CMAKE_DL_LIBS})
