keel_layer(train UNITY COLD
  SOURCES batch_feed.cpp evaluation.cpp generation.cpp inputs.cpp media_feed.cpp model_source.cpp output_folder.cpp
          processor_files.cpp saved_model.cpp training.cpp training_loop.cpp
  PUBLIC keel_checkpoint keel_hub keel_plugin keel_report keel_run_data)
add_subdirectory(guards)
