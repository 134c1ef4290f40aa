keel_layer(model UNITY COLD
  SOURCES
    architecture.cpp attention.cpp blocks.cpp builder.cpp hf_config.cpp layers.cpp micro_batch.cpp ops.cpp
    output_layer.cpp parameter.cpp rotary.cpp tensor_parallel.cpp families/gpt2.cpp families/llama.cpp
  PUBLIC keel_comm keel_data keel_kernels)

# It draws every random weight.
set_source_files_properties(parameter.cpp PROPERTIES COMPILE_OPTIONS -O2)
