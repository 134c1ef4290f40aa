"""Checks keel on a GPU: its kernels, parity with transformers, planned against measured memory, and speed."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from gpu_memory import check_memory
from gpu_parity import check_parity
from gpu_runs import CheckError, Setup
from gpu_speed import check_speed

PARTS = ("kernels", "parity", "memory", "speed")

# Yields findings, each with whether it is as it should be.
Check = Callable[[Setup], Iterator[tuple[str, bool]]]


def check_kernels(setup: Setup) -> Iterator[tuple[str, bool]]:
    done = subprocess.run([setup.programs / "keel_gpu_kernels", setup.device], capture_output=True, text=True)
    for line in done.stdout.splitlines():
        yield line, True
    if done.returncode != 0:
        raise CheckError(f"keel_gpu_kernels ended with status {done.returncode}. {done.stderr[-3000:]}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--programs", type=Path, required=True, help="the folder of keel and keel_gpu_kernels")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries the checks at a tiny size")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for keel, in `speed`")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part `{part}`; choose from {', '.join(PARTS)}")
    for program in ("keel", "keel_gpu_kernels"):
        if not (arguments.programs / program).is_file():
            parser.error(f"{arguments.programs / program} is missing; `make gpu-check` builds it")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. Check the driver and CUDA_VISIBLE_DEVICES, or pass --device=cpu")
    return arguments


def passes(check: Check, setup: Setup) -> bool:
    verdicts = []
    try:
        for finding, is_right in check(setup):
            print(f"- {finding}{'' if is_right else ': FAILED'}", flush=True)
            verdicts.append(is_right)
    except CheckError as error:
        print(f"- FAILED: {error}")
        return False
    return all(verdicts)


def main() -> None:
    arguments = parse_arguments()
    checks: dict[str, Check] = {
        "kernels": check_kernels,
        "parity": check_parity,
        "memory": check_memory,
        "speed": lambda setup: check_speed(setup, arguments.set),
    }
    device = torch.cuda.get_device_name() if arguments.device == "cuda" else "the CPU, which says nothing of a GPU"
    print(f"PyTorch {torch.__version__}, on {device}")
    failed = []
    for part in arguments.parts or PARTS:
        print(f"\n## {part}\n", flush=True)
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="keel-gpu-check-") as folder:
            if not passes(checks[part], Setup(arguments.programs.resolve(), arguments.device, Path(folder))):
                failed.append(part)
        print(f"\n{time.monotonic() - start:.0f} s", flush=True)
    if failed:
        sys.exit(f"error: failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
