keel_layer(run_data UNITY
  SOURCES *.cpp ../foreign_samples.cpp ../megatron/*.cpp ../provider.cpp ../run_data.cpp
  PUBLIC keel_data
  PRIVATE simdjson::simdjson)
# A fused multiply-add would break a blend's ties differently from one machine to the next.
target_compile_options(keel_run_data PRIVATE -ffp-contract=off)
