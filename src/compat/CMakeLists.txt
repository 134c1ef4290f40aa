keel_layer(compat UNITY
  SOURCES *.cpp
  PUBLIC keel_config
  PRIVATE keel_data keel_hub keel_tokenizer)

# It runs once, on a few lines of text, so optimising it would only lengthen the build.
target_compile_options(keel_compat PRIVATE -O0)
