"""Runs over several machines, which are all this one, and the message for a rank that is lost."""

import os
import re
import socket
import subprocess

from processes import Training
from transports import SIMULATED

HOST = socket.gethostname()


def assert_names(message, rank, deed, host=HOST):
    assert message.startswith(f"error: rank {rank} on {host} {deed}"), message
    assert re.search(r"It was last seen in update \d+, .*holding \S+train.jsonl:\d", message), message
    assert re.search(r"The others: ranks? [-\d, ]+ (waiting|at work) in update \d", message), message


def cut_link(namespace, state="down"):
    subprocess.run(["ip", "-n", namespace, "link", "set", "wire", state], check=True)


def train_on_two_hosts(program, run, hosts, device, order=(1, 2)):
    """The supervisor is on the first of the hosts, whatever their order in the hostfile."""
    hostfile = run.folder / "hostfile"
    hostfile.write_text("".join(f"10.99.0.{number} slots=2\n" for number in order))
    return Training(program, run, *device, "--hostfile", hostfile, **hosts[1])


def train_on_machines(program, run, ranks, arguments, env):
    """Each rank takes itself to have a machine of its own, or a plan would ask for the memory of all at once."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": str(ranks)}
    env = os.environ | env | meeting | {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    command = [program, "train", run.file, *SIMULATED, "threads=1", *arguments]
    processes = [
        subprocess.Popen(command, env=env | {"RANK": str(rank)}, stdout=subprocess.DEVNULL) for rank in range(ranks)
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
