model_name_or_path: examples/quickstart/model
train_from_scratch: true
stage: pt
finetuning_type: full
deepspeed: zero3.json

dataset_dir: examples/other-tools
dataset: paragraphs
cutoff_len: 256
packing: false
val_size: 0.2

per_device_train_batch_size: 1
gradient_accumulation_steps: 2
learning_rate: 3e-3
lr_scheduler_type: cosine
warmup_ratio: 0.1
num_train_epochs: 8
bf16: true

output_dir: runs/llama-factory
eval_strategy: epoch
report_to: tensorboard
plot_loss: true
