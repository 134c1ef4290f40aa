keel_layer(run_data UNITY
  SOURCES ../foreign_samples.cpp ../provider.cpp ../run_data.cpp blend.cpp cached_index.cpp coverage.cpp epoch.cpp numpy_random.cpp shares.cpp sources.cpp streams.cpp views.cpp
          ../megatron/corpus.cpp ../megatron/preprocess.cpp ../megatron/sample_order.cpp ../megatron/samples.cpp
          ../megatron/token_files.cpp ../megatron/token_writer.cpp
          split/division.cpp split/excerpts.cpp split/record_pieces.cpp split/regrouping.cpp split/sequence_copies.cpp
  PUBLIC keel_data
  PRIVATE simdjson::simdjson)
set_target_properties(keel_run_data PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
# A fused multiply-add would break a blend's ties differently from one machine to the next.
target_compile_options(keel_run_data PRIVATE -ffp-contract=off)
