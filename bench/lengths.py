"""How keel's time and memory grow with the length of a sample."""

from dataclasses import replace
from statistics import median

from measure import Measurement
from workloads import Sample, Workload


def workloads(base: Workload) -> list[Workload]:
    """An eighth of the base's length to all of it. Each update has the same tokens, a sample at a time."""
    return [replace(base, length=base.length // count, samples=count, micro_batch=1) for count in (8, 4, 2, 1)]


def operations_per_token(workload: Workload, *, as_computed: bool) -> float:
    """Attention's backward pass computes the scores again, a seventh product that the usual count leaves out."""
    ids = [0] * workload.length
    again = workload.attention_width * workload.length if as_computed else 0
    return workload.operations(Sample(ids, ids)) / workload.length + again


def table(runs: dict[Workload, list[Measurement]]) -> list[str]:
    lines = [
        "| Tokens a sample | ms a token | Over the shortest's | Predicted by operations | With scores computed again "
        "| Peak memory, GB | kB for each further token |",
        "|--:|--:|--:|--:|--:|--:|--:|",
    ]
    shortest = previous = next(iter(runs))
    memory = {workload: max(run.peak_bytes for run in each) for workload, each in runs.items()}
    for workload, each in runs.items():
        growth = median(a.tokens_per_second / b.tokens_per_second for a, b in zip(runs[shortest], each, strict=True))
        predicted = [
            operations_per_token(workload, as_computed=again) / operations_per_token(shortest, as_computed=again)
            for again in (False, True)
        ]
        further = workload.length - previous.length
        cells = [
            f"{workload.length:,}",
            f"{1000 / median(run.tokens_per_second for run in each):.3f}",
            *(f"{ratio:.2f}" for ratio in (growth, *predicted)),
            f"{memory[workload] / 1e9:.2f}",
            f"{(memory[workload] - memory[previous]) / further / 1e3:.0f}" if further else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
        previous = workload
    return lines
