openmind_model_path: examples/quickstart/model
megatron_dataset_flag: False
data_path: examples/other-tools/paragraphs.jsonl
save_dir: runs/openmind-json
num_training_steps: 20
micro_batch_size: 2
dp: 2
seq_length: &length 256
dtype: bf16

dataloader_config: {padding: max_length, max_length: *length}
