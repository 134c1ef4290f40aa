model: {"path": "base"}
data: {"train": "train.jsonl", "seq_length": 12, "cache_dir": "cache"}
train: {"steps": 6, "global_batch": 3}
optimizer: {"lr": 0.02, "weight_decay": 0.1}
schedule: {"kind": "constant"}
output: {"dir": "out"}
lora: {"rank": 2, "dropout": 0.1, "targets": ["q_proj", "down_proj"]}
