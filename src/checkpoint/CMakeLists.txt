keel_layer(checkpoint UNITY COLD
  SOURCES *.cpp
  PUBLIC keel_engine keel_tokenizer)
