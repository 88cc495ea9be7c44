"""Starts a module of the tests under `torchrun`, on loopback."""

import atexit
import os
import socket
import subprocess
import sys
import time

from tests.support import REPOSITORY, environment


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _environment(**more):
    path = os.pathsep.join([str(REPOSITORY), *filter(None, [os.environ.get("PYTHONPATH")])])
    return environment(PYTHONPATH=path, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", **more)


def leave():
    """For a rank. FSDP and the trainers keep torch's groups alive, whose threads abort an exit that comes too soon."""
    sys.modules["torch.distributed"].destroy_process_group()
    atexit.register(time.sleep, 0.5)


def by_hand(module, *arguments):
    """Two ranks that nothing watches over."""
    env = _environment(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(_free_port()), WORLD_SIZE="2")
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return [subprocess.Popen(command, env=env | {"RANK": rank}, stdout=subprocess.PIPE, text=True) for rank in "01"]


def torchrun(module, *arguments, processes=2):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={_free_port()}", "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, env=_environment(), stdout=subprocess.DEVNULL)
