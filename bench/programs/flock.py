"""The update benchmark under the kernel's flock, which Node lacks. It holds on one host only, so it is a ceiling."""
import fcntl, json, os, random, sys, threading, time

setup = json.loads(sys.argv[1])
root = setup["root"]


def increment(file):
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


def caller(deadline, latencies):
    while (before := time.monotonic()) < deadline:
        file = f"{root}/f{random.randrange(setup['files'])}"
        lock = os.open(file + ".lock", os.O_CREAT)
        fcntl.flock(lock, fcntl.LOCK_EX)
        increment(file)
        os.close(lock)
        latencies.append(1000 * (time.monotonic() - before))


for line in sys.stdin:
    latencies, started = [], time.monotonic()
    threads = [threading.Thread(target=caller, args=(started + json.loads(line)["ms"] / 1000, latencies)) for _ in range(setup["callers"])]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    print(json.dumps({"count": len(latencies), "rate": len(latencies) / (time.monotonic() - started), "latencies": latencies}), flush=True)
