model: {"init": "random", "config": {"vocab_size": 24, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "model_type": "llama", "intermediate_size": 6, "num_key_value_heads": 1, "initializer_range": 0.3}}
data: {"train": "train.jsonl", "seq_length": 12, "cache_dir": "cache"}
train: {"steps": 6, "global_batch": 3}
optimizer: {"lr": 0.02, "weight_decay": 0.1}
schedule: {"kind": "cosine", "warmup": 2}
output: {"dir": "out"}
