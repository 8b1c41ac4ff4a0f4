"""One host's Python client in a campaign. It adds unique lines to the files of writer.js, and records them alike."""

import itertools
import json
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from pathlock import PathlockError, Share

setup = json.loads(sys.argv[1])
stopping = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stopping.set())
numbers = itertools.count()


def update(file, line):
    share.update(file, lambda text: (text or "") + line)


def read_then_write(file, line):
    """The lock's own outcome does not matter once the write has been acknowledged."""
    is_written = False
    try:
        with share.lock(file):
            share.write(file, (share.read(file) or "") + line)
            is_written = True
    except PathlockError:
        if not is_written:
            raise


def call(lane, write):
    while not stopping.is_set():
        file, value = f"logs/{int(time.time())}.{lane}", f"{setup['name']}.{next(numbers)}"
        start, outcome = 1000 * time.monotonic(), "acknowledged"
        try:
            write(file, f"{value}\n")
        except PathlockError as error:
            outcome = "unknown" if error.code == "OUTCOME_UNKNOWN" else "refused"
        event = {"file": file, "value": value, "outcome": outcome, "start": start, "end": 1000 * time.monotonic()}
        history.write(f"{json.dumps(event)}\n".encode())
        stopping.wait(0.005 if outcome == "acknowledged" else 0.1)


while not stopping.is_set():
    try:
        share = Share(setup["root"], socket=setup["socket"])
        break
    except PathlockError:
        stopping.wait(0.1)
else:
    sys.exit()

history = open(f"{setup['history']}/{setup['name']}", "ab", buffering=0)
callers = [(0, update)] * 4 + [(0, read_then_write), (1, share.append), (2, update)]
list(ThreadPoolExecutor(len(callers)).map(lambda caller: call(*caller), callers))
