import os
import signal
from itertools import count


def killed_at_each_step(prepare, action):
    """Runs `action` in a child that is killed just before its first change to the disk, then its second, and so on."""
    for step in count(1):
        prepare()
        if (pid := os.fork()) == 0:
            calls = count(1)

            def fatal(original):
                def call(*arguments):
                    if next(calls) == step:  # noqa: B023
                        os.kill(os.getpid(), signal.SIGKILL)
                    return original(*arguments)

                return call

            for name in ("replace", "remove", "link", "rmdir"):
                setattr(os, name, fatal(getattr(os, name)))
            try:
                action()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitpid(pid, 0)[1]
        if status != signal.SIGKILL:
            assert (status, step > 2) == (0, True)
            return
        yield step
