"""Runs on two ranks: the ways in which a process ends after a collective save."""

import atexit
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch.distributed as dist

found = {}


def threads_of_gloo():
    names = []
    for file in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has just ended.
            names.append(file.read_text())
    return sum("gloo_runloop" in name for name in names)


def report():
    time.sleep(0.5)  # A thread that was joined is listed for a moment longer.
    print(json.dumps(found | {"threads left": threads_of_gloo()}), flush=True)


def in_order(saver):
    found["had threads"] = threads_of_gloo() > 0
    dist.destroy_process_group()
    if (child := os.fork()) == 0:
        os._exit(0)
    found["child"] = os.waitpid(child, 0)[1]


def interrupted(saver):
    """Rank 1 never calls `save`."""
    if dist.get_rank() == 1:
        signal.pause()
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(3))
    signal.alarm(1)
    saver.save({"a": np.ones(9)}, 2)


if __name__ == "__main__":
    atexit.register(report)  # Before our own handlers are registered, so that it runs after them.
    import snapshot

    dist.init_process_group("gloo")
    saver = snapshot.Saver("run", collective=True)
    saver.save({"a": np.zeros(9)}, 1)
    globals()[sys.argv[1]](saver)
