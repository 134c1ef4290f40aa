keel_layer(checkpoint UNITY COLD
  SOURCES checkpoint.cpp checkpoint_writer.cpp footprint.cpp model_export.cpp model_files.cpp pretrained.cpp
          safetensors.cpp stored_tensors.cpp
  PUBLIC keel_engine keel_tokenizer)
