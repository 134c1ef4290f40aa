"""A process prepares its run once."""

import ctypes
import os
import shutil
import struct
from collections import Counter
from contextlib import contextmanager, suppress

import pytest

IN_CLOSE_NOWRITE, IN_OPEN = 0x10, 0x20


@contextmanager
def counting_opens(*files):
    """Yields a Counter by name, which is filled at the end."""
    libc = ctypes.CDLL(None)
    queue = libc.inotify_init1(os.O_NONBLOCK)
    # The kernel merges like events that follow each other, so the closes must come between them.
    names = {libc.inotify_add_watch(queue, os.fsencode(file), IN_OPEN | IN_CLOSE_NOWRITE): file.name for file in files}
    assert -1 not in names
    opens = Counter()
    try:
        yield opens
        with suppress(BlockingIOError):
            events = struct.iter_unpack("iIII", os.read(queue, 1 << 20))
            opens.update(names[watch] for watch, mask, _, _ in events if mask & IN_OPEN)
    finally:
        os.close(queue)


@pytest.fixture
def run(new_run, tmp_path):
    """Its model is its own, so that no other test reads it meanwhile."""
    model = tmp_path / "model"
    shutil.copytree(new_run().model, model)
    return new_run(model)


@pytest.mark.parametrize("command", ["train", "eval", "plan", "check"])
def test_the_model_is_opened_once(run, keel, command):
    # Whatever opens pretrained weights also looks in config.json, for how they are stored.
    with counting_opens(run.model / "config.json") as opens:
        keel(command, run.file, f"data.eval={run.data}", "parallel=auto", "model.init=random")
    assert opens == {"config.json": 1}


def test_choosing_a_layout_reads_no_more_of_the_data(run, tmp_path):
    def opens_with(name, *arguments):
        with counting_opens(run.data) as opens:
            run.train(f"output.dir={tmp_path / name}", f"data.cache_dir={tmp_path / name}-cache", *arguments)
        return opens[run.data.name]

    assert opens_with("auto", "parallel=auto") == opens_with("given") > 0
