model: {"path": "base"}
data: {"train": "train.jsonl", "seq_length": 48, "cache_dir": "cache"}
train: {"steps": 6, "global_batch": 3}
optimizer: {"lr": 0.02, "weight_decay": 0.1}
schedule: {"kind": "cosine", "warmup": 2}
output: {"dir": "out"}
