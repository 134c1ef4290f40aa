"""The process that sends a run's logs to its trackers.

Standard input gives the settings in a line of JSON, and then "finished". If it ends without that, the run has failed.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

from keel._logs import Line, Log
from keel._trackers import TRACKERS, Tracker, send

STATE_VERSION = 1
LOGS = ("metrics", "answers", "samples")
LINES_AT_ONCE = 2000
SECONDS_BETWEEN_READS = 2
SECONDS_BETWEEN_TRIES = 60
SECONDS_TO_FINISH = 20


class Sender(threading.Thread):
    """For one tracker. A file in the output folder keeps its id for the run, and the lines that it has."""

    def __init__(self, name: str, settings: Line) -> None:
        super().__init__(name=name, daemon=True)
        self._settings = settings
        self._folder = Path(settings["output.dir"])
        self._file = self._folder / f".keel-{name}.json"
        self._state: Line = {"version": STATE_VERSION, "id": None}
        self._tracker: Tracker | None = None
        self._has_warned = False
        self.has_failed = False
        self.run_has_ended = threading.Event()

    def warn(self, cause: str) -> None:
        if not self._has_warned:
            advice = "The run is not affected, and the same command again sends what is missing."
            print(f"warning: the metrics have not reached {self.name}: {cause}. {advice}", file=sys.stderr)
        self._has_warned = True

    def run(self) -> None:
        while True:
            was_last = self.run_has_ended.is_set()
            try:
                return self._follow()
            except ModuleNotFoundError as error:
                return self.warn(f"{sys.executable} lacks `{error.name}`. Install it there, or set KEEL_PYTHON")
            except Exception as error:
                self.warn(f"{type(error).__name__}: {ascii(str(error)[:200])}")
            # One that has been reached before gets a last try.
            if was_last or (self.run_has_ended.wait(SECONDS_BETWEEN_TRIES) and self._tracker is None):
                return None

    def _follow(self) -> None:
        if self._tracker is None:
            if self._file.exists():
                self._state = json.loads(self._file.read_text())
            self._tracker = TRACKERS[self.name](self._settings, self._state["id"])
            self._state["id"] = self._tracker.run_id
            self._save()
        logs = {name: Log(self._folder / f"{name}.jsonl") for name in LOGS}
        for name, log in logs.items():
            while log.read(min(self._state.get(name, 0) - len(log), LINES_AT_ONCE)):
                pass
        while True:
            is_last = self.run_has_ended.is_set()
            for name, log in logs.items():
                while lines := log.read(LINES_AT_ONCE):
                    send(self._tracker, name, lines)
                    self._state[name] = len(log)
                    if not self._tracker.only_queues:
                        self._save()
            if is_last:
                self._tracker.finish(self.has_failed)
                return self._save()
            self.run_has_ended.wait(SECONDS_BETWEEN_READS)

    def _save(self) -> None:
        fresh = self._file.with_suffix(".new")
        fresh.write_text(json.dumps(self._state))
        fresh.replace(self._file)


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    senders = [Sender(name, settings) for name in dict.fromkeys(settings["output.report_to"])]
    for sender in senders:
        sender.start()
    has_failed = sys.stdin.buffer.readline() != b"finished\n"
    deadline = time.monotonic() + SECONDS_TO_FINISH
    for sender in senders:
        sender.has_failed = has_failed
        sender.run_has_ended.set()
    for sender in senders:
        sender.join(max(deadline - time.monotonic(), 0))
        if sender.is_alive():
            sender.warn(f"it has not answered in {SECONDS_TO_FINISH} s")
    # A client's own threads and exit handlers might wait for its service.
    os._exit(0)
