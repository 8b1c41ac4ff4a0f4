"""One process of the update benchmark in Python: with pathlock, a psycopg lock, or the flock of the kernel."""

import fcntl
import hashlib
import json
import os
import random
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

setup = json.loads(sys.argv[1])
root = setup["root"]


def durable_increment(file):
    with open(file) as old:
        value = int(old.read()) + 1
    with open(file + ".new", "w") as new:
        new.write(str(value))
        new.flush()
        os.fsync(new.fileno())
    os.rename(file + ".new", file)
    folder = os.open(root, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def with_pathlock():
    from pathlock import Share

    share = Share(root, socket=setup["socket"])
    return lambda file: share.update(file, lambda text: str(int(text) + 1))


def with_psycopg():
    import psycopg

    # Callers in one process queue in memory, rather than fight over the lock.
    files = defaultdict(lambda: (threading.Lock(), psycopg.connect(setup["url"], autocommit=True)))
    opening = threading.Lock()

    def update(file):
        key = int.from_bytes(hashlib.sha256(file.encode()).digest()[:8], "big", signed=True)
        with opening:
            turn, connection = files[file]
        with turn:
            connection.execute("select pg_advisory_lock(%s)", [key], prepare=True)
            durable_increment(file)
            connection.execute("select pg_advisory_unlock(%s)", [key], prepare=True)

    return update


def with_flock():
    def update(file):
        with open(file + ".lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            durable_increment(file)

    return update


def call_until(deadline):
    latencies = []
    while (before := time.monotonic()) < deadline:
        update(f"{root}/f{random.randrange(setup['files'])}")
        latencies.append(1000 * (time.monotonic() - before))
    return latencies


update = {"pathlock.py": with_pathlock, "psycopg": with_psycopg, "flock": with_flock}[setup["contender"]]()
callers = ThreadPoolExecutor(setup["callers"])
for line in sys.stdin:
    started = time.monotonic()
    latencies = sum(callers.map(call_until, [started + json.loads(line)["ms"] / 1000] * setup["callers"]), [])
    rate = len(latencies) / (time.monotonic() - started)
    print(json.dumps({"count": len(latencies), "rate": rate, "latencies": latencies}), flush=True)
