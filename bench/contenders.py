"""The ways to run keel and PyTorch on a run file."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from workloads import Workload

Command = list[str]

# glibc keeps freed memory, so that PyTorch's next update takes no page faults.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "30000000000"}


@dataclass(frozen=True)
class Contender:
    name: str
    # From the run file and an output folder to the processes that run side by side.
    commands: Callable[[Path, Path], list[Command]]
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def has_stock_malloc(self) -> bool:
        return self.environment.keys().isdisjoint(TUNED_MALLOC)


def keel(name: str, program: Path, arguments: Sequence[str]) -> Contender:
    return Contender(name, lambda run, output: [[str(program), "train", str(run), f"output.dir={output}", *arguments]])


def pytorch(name: str, arguments: Sequence[str], ranks: int = 1) -> list[Contender]:
    """One mode, with the stock malloc and with the tuned one."""

    def commands(run: Path, output: Path) -> list[Command]:
        start = [sys.executable, str(Path(__file__).with_name("peer.py")), str(run), str(output), *arguments]
        return [[*start, f"--ranks={ranks}", f"--rank={rank}"] for rank in range(ranks)]

    threads = max(1, len(os.sched_getaffinity(0)) // ranks)
    stock = {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    return [Contender(f"{name}, stock", commands, stock), Contender(f"{name}, tuned", commands, stock | TUNED_MALLOC)]


def one_process_peers(workload: Workload) -> list[Contender]:
    peers = pytorch("PyTorch eager", []) + pytorch("PyTorch compiled", ["--compile"])
    if workload.conversational:
        peers += pytorch("PyTorch one sample at a time", ["--micro-batch=1"])
    if workload.experts:
        # By default transformers groups the experts' products.
        peers += pytorch("PyTorch eager, an expert at a time", ["--experts=eager"])
    return peers


def sharded_peers(ranks: int) -> list[Contender]:
    modes = {"FSDP2 resharding": ["--reshard"], "FSDP2 not resharding": [], "DeepSpeed ZeRO-3": ["--deepspeed"]}
    return [peer for name, arguments in modes.items() for peer in pytorch(name, arguments, ranks)]
