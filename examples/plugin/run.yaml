plugins: build/example/libexample.so
plugin_options: {smoothing: 0.05}
model:
  init: random
  config:
    model_type: granite
    vocab_size: 13
    hidden_size: 64
    intermediate_size: 192
    num_hidden_layers: 2
    num_attention_heads: 4
    max_position_embeddings: 16
    embedding_multiplier: 4
    attention_multiplier: 0.25
    residual_multiplier: 0.5
data: {provider: sums, train: 0..100, eval_size: 200, transforms: label_answers}
train: {steps: 1500, global_batch: 64, micro_batch: 64, loss: smoothed}
optimizer: {lr: 3e-3}
schedule: {kind: cosine, warmup: 50}
eval: {every: 250, metrics: [accuracy, confidence]}
output: {dir: runs/sums}
