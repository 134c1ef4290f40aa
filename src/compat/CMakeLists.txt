keel_layer(compat
  SOURCES accelerate.cpp batch_arithmetic.cpp collie.cpp dataset_info.cpp deepspeed.cpp draft.cpp flags.cpp hjson.cpp
          import.cpp llama_factory.cpp loss_scaling.cpp megatron.cpp megatron_model.cpp openmind.cpp section.cpp
          scripts/launched_script.cpp scripts/loading.cpp scripts/run_clm.cpp scripts/trl.cpp
          trainer.cpp transformer_xl.cpp
          llama_factory_template.cpp
  PUBLIC keel_config
  PRIVATE keel_data keel_hub keel_tokenizer)

# It runs once, on a few lines of text, so optimising it would only lengthen the build.
target_compile_options(keel_compat PRIVATE -O0)
