# Turns a base model into a chat model that calls a tool. The export carries the template and its stop token.
model:     {path: HuggingFaceTB/SmolLM2-135M}
data:      {train: examples/tool-calling/train.jsonl, eval: examples/tool-calling/held.jsonl, template: chatml, seq_length: 256}
train:     {epochs: 1, global_batch: 4, micro_batch: 3}
optimizer: {lr: 2e-4}
schedule:  {kind: linear, warmup: 4}
output:    {dir: runs/tool-calling}
