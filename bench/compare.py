"""Runs keel and PyTorch in turn on the same cores, and prints how they compare."""

import argparse
import fcntl
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import contenders
from contenders import Contender
from measure import BenchmarkError, Track, measure_peak_gflops
from report import Results
from workloads import CHAT, DENSE, MOE, Workload

COMPARISONS = ("dense", "chat", "moe", "sharded")
SHAPE_OPTIONS = (
    "hidden",
    "mlp",
    "layers",
    "heads",
    "kv_heads",
    "vocabulary",
    "length",
    "samples",
    "micro_batch",
    "experts",
    "top",
)


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    subject: Contender
    peers: list[Contender]  # Each runs once; the fastest then runs in every round.
    baselines: list[Contender]  # These run in every round too.


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    programs = Path(__file__).resolve().parent.parent / "build" / "bin"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparisons", nargs="*", choices=COMPARISONS, help="by default, all")
    parser.add_argument("--rounds", type=positive, default=3, help="runs of keel, each paired with the fastest peer")
    parser.add_argument("--updates", type=positive, default=2, help="timed updates in a run, after an untimed one")
    parser.add_argument("--ranks", type=positive, default=2, help="for `sharded`")
    parser.add_argument("--peers", type=re.compile, default="", metavar="REGEX", help="try only the peers that match")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for keel alone")
    parser.add_argument("--keel", type=Path, default=programs / "keel", metavar="PROGRAM")
    parser.add_argument("--peak", type=Path, default=programs / "keel_peak", metavar="PROGRAM")
    parser.add_argument("--lock", type=Path, metavar="FILE", help="flock this for each round, on a shared machine")
    shapes = parser.add_argument_group("other shapes")
    for name in SHAPE_OPTIONS:
        shapes.add_argument("--" + name.replace("_", "-"), type=positive, metavar="N")
    arguments = parser.parse_args()
    for program in (arguments.keel, arguments.peak):
        if not program.is_file():
            parser.error(f"{program} is missing; `make bench` builds it")
    return arguments


def plan(name: str, arguments: argparse.Namespace) -> Comparison:
    shape = {option: getattr(arguments, option) for option in SHAPE_OPTIONS if getattr(arguments, option)}
    workload = replace({"chat": CHAT, "moe": MOE}.get(name, DENSE), **shape)
    alone = contenders.keel("keel, one process", arguments.keel, arguments.set)
    if name != "sharded":
        return Comparison(workload, alone, contenders.one_process_peers(workload), [])

    ranks = arguments.ranks
    if ranks < 2 or workload.samples % ranks != 0:
        raise BenchmarkError(f"--ranks is {ranks}, but FSDP2 needs two or more that divide {workload.samples} samples")
    micro_batch = min(workload.micro_batch, workload.samples // ranks)
    settings = ["parallel.zero=3", f"train.micro_batch={micro_batch}", *arguments.set, "-n", str(ranks)]
    sharded = contenders.keel(f"keel, ZeRO-3 on {ranks} ranks", arguments.keel, settings)
    return Comparison(workload, sharded, contenders.sharded_peers(ranks), [alone])


@contextmanager
def holding(lock: Path | None) -> Iterator[None]:
    if lock is None:
        yield
        return
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
    time.sleep(0.1)  # flock keeps no queue, so a waiter needs a moment to take its turn.


def compare(comparison: Comparison, track: Track, arguments: argparse.Namespace) -> list[str]:
    results = Results()

    def run_in_turn(entrants: list[Contender]) -> dict[str, float]:
        with holding(arguments.lock):
            results.peak_gflops = max(results.peak_gflops, measure_peak_gflops(arguments.peak))
            for entrant in entrants:
                run = track.measure(entrant)
                results.runs[entrant.name].append(run)
                figures = f"{run.tokens_per_second:.0f} tokens/s, {run.peak_bytes / 1e9:.2f} GB"
                print(f"  {entrant.name}: {figures}", file=sys.stderr)
        return {entrant.name: results.runs[entrant.name][-1].tokens_per_second for entrant in entrants}

    peers = [peer for peer in comparison.peers if arguments.peers.search(peer.name)]
    if not peers:
        raise BenchmarkError(f"--peers matches none of: {'; '.join(peer.name for peer in comparison.peers)}")
    for peer in peers:
        run_in_turn([peer])
    subject = comparison.subject
    rivals = [max(peers, key=results.speed), *comparison.baselines]
    # keel runs next to each of its rivals, and the order flips so that a drift favours neither side.
    order = [rivals[0], subject, *rivals[1:]]
    for _ in range(arguments.rounds):
        order.reverse()
        speeds = run_in_turn(order)
        for rival in rivals:
            results.speed_ratios[rival.name].append(speeds[subject.name] / speeds[rival.name])
    return [*results.table([subject, *comparison.baselines, *peers]), "", *results.ratios(subject, peers)]


def main() -> None:
    arguments = parse_arguments()
    for name, comparison in {name: plan(name, arguments) for name in arguments.comparisons or COMPARISONS}.items():
        print(f"## {name}\n\n{comparison.workload.describe()}\n", flush=True)
        with tempfile.TemporaryDirectory(prefix="keel-bench-") as folder:
            track = Track(comparison.workload, 1 + arguments.updates, Path(folder))
            print(*compare(comparison, track, arguments), "", sep="\n", flush=True)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
