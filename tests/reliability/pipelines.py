"""Scripts that the tests run, and kill, as separate processes."""

import json

SQUARES = """
    import json, os, sys, time, warnings, snapshot
    options = json.loads(sys.argv[1])
    count, pause, how = options.pop("count"), options.pop("pause"), options.pop("how", "stream")
    if options.pop("no_locks", False):
        import fcntl
        fcntl.flock = lambda *_: (_ for _ in ()).throw(OSError("no locks"))
    warnings.simplefilter("error", snapshot.errors.SnapshotWarning)
    stop_at, together = options.pop("stop_at", None), options.pop("together", 0)
    if together:  # Waits until that many processes have got this far.
        os.makedirs("arrived", exist_ok=True)
        open(f"arrived/{os.getpid()}", "w").close()
        while len(os.listdir("arrived")) < together:
            time.sleep(0.01)
    stop = [stop_at]
    options["ignore"] = [stop]
    def square(i):
        time.sleep(1000 if i == stop[0] else pause)
        with open("calls.log", "a") as log:
            log.write(f"{os.getpid()} {i}\\n")
        return i * i
    if how == "bare":
        dataset = snapshot.SnapshotDataset(lambda: map(square, range(count)), **options)
    else:
        if how == "dask":
            import distributed
            options["workers"] = distributed.Client(options["workers"]).get_executor()
        dataset = snapshot.SnapshotDataset(range(count), preprocess=square, **options)
    if how == "idle":
        held = iter(dataset)
        next(held)
        time.sleep(100)
    if how == "train":
        dataset = (time.sleep(8 * pause) or element for element in dataset)
    print(json.dumps(list(dataset.materialize() if how == "materialize" else dataset)))
"""


def arguments(count, pause, s3=None, **options):
    place = {"path": "cache"} if s3 is None else {"path": s3.url, "storage_options": s3.options}
    return json.dumps({"count": count, "pause": pause, **place, **options})


def squares(count):
    return [i * i for i in range(count)]


def callers(log):
    return [int(entry.split()[0]) for entry in log.entries()]
