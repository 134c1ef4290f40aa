model: {path: org/name, quantize: nf4, freeze: ["layers.[:-2].mlp"]}
lora: {rank: 8, dora: true, plus_ratio: 16, rank_pattern: {down_proj: 16}}
method: {name: dpo, beta: 0.1, loss: [sigmoid, sft], loss_weights: [1, 0.5]}
data: {train: {path: org/pairs, split: "train[:90%]"}, eval: {first: a.jsonl, second: b.jsonl}}
optimizer: {state: int8}
eval: {every: 10, patience: 3, prompts: [Hello]}
output: {dir: runs/pairs, best: true, report_to: [mlflow]}
