keel_test(tokenizer SOURCES loading_test.cpp pipeline_test.cpp)
