# keel output folder, format 1
model:
  revision: "main"
  init: random
  tokenizer: null
  dropout: null
  attention_dropout: null
  scale_residual_init: false
  style: any
  config: {"hidden_size": 4, "initializer_range": 0.3, "intermediate_size": 6, "model_type": "llama", "num_attention_heads": 2, "num_hidden_layers": 1, "num_key_value_heads": 1, "vocab_size": 24}
  trainable: null
  freeze: null
  experts: null
  experts_per_token: 2
  expert_layers: sparse
  balance_loss: null
  vision_tower: null
  video_tower: null
data:
  train: "/mnt/train.jsonl"
  eval: null
  test: null
  split: null
  eval_size: null
  seq_length: 12
  shuffle: true
  pack: null
  pack_whole: false
  isolate_documents: false
  label_after_end: true
  template: auto
  system: null
  train_on_prompt: false
  last_answer_only: false
  truncate: end
  unusable: skip
  cache_dir: "/mnt/cache"
  image_dir: null
  video_dir: null
  max_pixels: 100000000
  provider: files
  transforms: null
train:
  steps: 6
  epochs: null
  global_batch: 3
  micro_batch: 1
  accumulation: null
  precision: fp32
  seed: 1234
  stop_after: 3
  loss: cross_entropy
optimizer:
  name: adalomo
  lr: 0.02
  betas: [0.9, 0.95]
  eps: 1.0e-08
  momentum: 0
  state: fp32
  weight_decay: 0
  decay_all: false
  decay_ramp: constant
  decay_start: 0
  clip: 1
schedule:
  kind: cosine
  warmup: 2
  warmup_ratio: null
  warmup_lr: 0
  warmup_shape: linear
  decay_steps: null
  min_lr: 0
  cycles: 1
  power: 1
  timescale: null
  style: transformers
loss_scaling:
  static: 0
  initial: 65536
  minimum: 1
  window: 1000
  hysteresis: 2
  consecutive_hysteresis: false
guards:
  patience: 10
  high_loss_patience: 50
  spike: 10
  rollbacks: 0
parallel:
  auto: false
  tensor: 1
  sequence: false
  pipeline: 1
  interleave: 1
  zero_bubble: false
  context: 1
  expert: 1
  zero: 0
  shard_within: all
  overlap: true
  timeout: 60
memory:
  recompute: none
  recompute_layers: null
  offload: none
  offload_dir: null
  limit: null
eval:
  every: 0
  batches: null
  metrics: null
checkpoint:
  every: 500
  keep: 3
output:
  dir: "/mnt/out"
  tensorboard: false
  profile: false
  plot: false
lora:
  rank: null
  alpha: null
  rank_stabilised: false
  dropout: 0
  targets: null
launch:
  ranks: null
  hostfile: null
  include: null
  exclude: null
  machines: null
  machine_rank: null
  master_addr: null
  master_port: 29500
  max_restarts: 0
device: "auto"
kernels: auto
threads: null
plugins: null
plugin_options: null
