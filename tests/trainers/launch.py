"""Starts a module of the tests under `torchrun`, on loopback."""

import os
import socket
import subprocess
import sys

from tests.support import REPOSITORY, environment


def torchrun(module, *arguments, processes=2, **env):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "-m", module, *map(str, arguments)]
    path = os.pathsep.join([str(REPOSITORY), *filter(None, [os.environ.get("PYTHONPATH")])])
    env = environment(PYTHONPATH=path, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", **env)
    return subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
