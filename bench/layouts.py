"""Times every layout of two ranks, and compares the best with the one that `parallel: auto` picks."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import contenders
from measure import BenchmarkError, Track
from workloads import Workload

WORKLOADS = {
    "wide": Workload(samples=8, micro_batch=1, length=64, layers=4, heads=6, kv_heads=2, vocabulary=8192),
    "long": Workload(samples=2, micro_batch=1, length=1024, hidden=256, mlp=768, heads=4, kv_heads=2, vocabulary=4096),
}
SHARDINGS = [f"parallel.zero={stage}" for stage in range(4)]


def list_layouts(workload: Workload) -> list[str]:
    """Recomputation and offload are left out, as they only add work."""
    grids = [*SHARDINGS, *(f"parallel.context=2 {sharding}" for sharding in SHARDINGS)]
    grids += [f"parallel.pipeline=2 parallel.interleave={stages}" for stages in (1, 2)]
    if workload.heads % 2 == 0:
        grids += [f"parallel.tensor=2 parallel.sequence={choice}" for choice in ("false", "true")]
    layouts = []
    for grid in grids:
        share = workload.samples // 2 if grid in SHARDINGS else workload.samples
        layouts += [f"{grid} train.micro_batch={size}" for size in sorted({1, share // 2 or 1, share})]
    return layouts


def compare(program: Path, workload: Workload, rounds: int, folder: Path) -> None:
    track = Track(workload, 3, folder)
    run = json.loads((folder / "run.yaml").read_text())
    del run["train"]["micro_batch"]  # or `auto` would keep it
    (folder / "run.yaml").write_text(json.dumps(run))

    def speed(layout: str) -> float:
        return track.measure(contenders.keel(layout, program, [*layout.split(), "-n", "2"])).tokens_per_second

    speeds = {layout: speed(layout) for layout in list_layouts(workload)}
    ranked = sorted(speeds, key=lambda layout: -speeds[layout])
    print("| Layout | Tokens/s |\n|---|--:|", *(f"| {name} | {speeds[name]:.0f} |" for name in ranked), sep="\n")
    # The fastest single run is partly luck, so the leaders run again beside the choice.
    finalists = ["parallel=auto", *ranked[:3]]
    heats = [[speed(layout) for layout in finalists] for _ in range(rounds)]
    medians = [statistics.median(results) for results in zip(*heats, strict=True)]
    plan = json.loads(subprocess.check_output([program, "plan", folder / "run.yaml", "parallel=auto", "-n2", "--json"]))
    best = max(medians[1:])
    print(f"\n`auto` chose {plan['chosen']}: {medians[0]:.0f} tokens/s, {medians[0] / best:.2f} of the best,")
    print(f"{finalists[medians.index(best)]}. It estimated", end=" ")
    print(f"{workload.samples * workload.length / plan['estimated_seconds']:.0f} tokens/s.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="by default, all")
    parser.add_argument("--rounds", type=int, default=3, help="runs of the choice and of the three fastest")
    parser.add_argument("--keel", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/keel")
    arguments = parser.parse_args()
    for name in arguments.workloads or WORKLOADS:
        print(f"## {name}\n\n{WORKLOADS[name].describe()}\n", flush=True)
        with tempfile.TemporaryDirectory(prefix="keel-bench-") as folder:
            compare(arguments.keel, WORKLOADS[name], arguments.rounds, Path(folder))


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
