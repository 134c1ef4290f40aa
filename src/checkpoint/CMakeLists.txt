keel_layer(checkpoint UNITY COLD TENSORS
  SOURCES *.cpp
  PUBLIC keel_engine keel_tokenizer)
