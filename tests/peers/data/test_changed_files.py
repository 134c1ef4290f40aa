"""Files that another program writes to while keel needs them. The unit tests have the token files and the cache."""

import fcntl
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safetensors.torch import load_file, save_file


def target_of(link):
    try:
        return link.readlink()
    except OSError:
        return None


def holders_of(file):
    """The children of this process that have the file open."""
    children = [child for path in Path("/proc/self/task").glob("*/children") for child in path.read_text().split()]
    # Until it starts its program, a child has the files of this process.
    started = [child for child in children if target_of(Path(f"/proc/{child}/exe")) != Path("/proc/self/exe").resolve()]
    return [child for child in started if file in map(target_of, Path(f"/proc/{child}/fd").glob("*"))]


def test_weights_that_change_while_the_data_is_tokenised_are_named(new_run, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model("llama"), tmp_path / "model")
    run = new_run(model, [{"input_ids": [1, 2, 3, n]} for n in range(8)])
    run.evaluate()
    (entry,) = (run.folder / "cache").glob("*.tokens")
    entry.unlink()
    weights = model / "model.safetensors"
    doubled = {name: 2 * tensor for name, tensor in load_file(weights).items()}
    # keel waits for this lock, as if another process were tokenising.
    with ThreadPoolExecutor() as pool, entry.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = pool.submit(run.keel, "eval", run.file, f"data.eval={run.data}", status=2)
        while not holders_of(entry.with_suffix(".lock")) and not done.done():
            time.sleep(0.1)
        save_file(doubled, weights, {"format": "pt"})
    assert f"{weights} was changed" in done.result().stderr
