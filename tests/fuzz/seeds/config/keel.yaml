model: {path: org/name, init: random, dropout: 0.1, config: {num_hidden_layers: 2, rope_scaling: {factor: 2.0}}}
data:
  train:
    - &first {path: a.jsonl, weight: 0.7, max_samples: 100, format: alpaca, columns: {prompt: q}}
    - {<<: *first, path: "b/*.csv", weight: 0.3}
  split: 98,1,1
  seq_length: 1024
  template: {user: "U: {content}\n", assistant: "A: {content}"}
  system: 'Be "kind"'
  unusable: keep
train: {epochs: 1.5, accumulation: 2, micro_batch: 2, precision: bf16, seed: 1234}
optimizer: {name: adamw, lr: 1e-4, betas: [0.9, 0.95], eps: 1e-8, weight_decay: 0.1, clip: 1.0}
schedule: {kind: cosine, warmup: 10, min_lr: 1e-6}
parallel: {tensor: 2, sequence: true, pipeline: 2, interleave: 2, context: 1, zero: 1, shard_within: 2, timeout: 60}
memory: {recompute: full, offload: optimizer, limit: 80GiB}
eval: {every: 0.1}
checkpoint: {every: epoch, keep: 3}
output: {dir: runs/chat}
launch: {ranks: 8}
