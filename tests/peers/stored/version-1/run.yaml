model:
  init: random
  config: {model_type: llama, vocab_size: 11, hidden_size: 4, intermediate_size: 4, num_hidden_layers: 1, num_attention_heads: 1, initializer_range: 0.3}
data: {train: train.jsonl, seq_length: 8, cache_dir: cache}
train: {steps: 4, global_batch: 2}
optimizer: {lr: 0.05, weight_decay: 0.1}
output: {dir: out}
