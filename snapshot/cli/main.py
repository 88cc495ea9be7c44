"""The command line. Exit status: 0, 1 for a finding (damage, a difference, a failure), 2 for misuse."""

import importlib
import json
import os
import sys
import warnings
from collections.abc import Sequence

from snapshot.cli.output import printable
from snapshot.cli.parser import parser
from snapshot.errors import NotFoundError, SnapshotError, UsageError


def _complain(kind: str, message: object) -> None:
    from snapshot.storage.base import redact

    first, *listed = (printable(" ".join(part.split())) for part in redact(str(message)).split("\n  "))
    print(f"snapshot: {kind}: {first}", *listed, sep="\n  ", file=sys.stderr)


def _run(argv: Sequence[str] | None) -> int:
    arguments = parser().parse_args(argv)
    arguments.json = getattr(arguments, "json", False)
    arguments.storage_options = dict(getattr(arguments, "storage_option", ()))
    arguments.was_given = getattr(arguments, "path", "") is not None
    if not arguments.was_given:
        from snapshot.storage.locations import default_root  # Like all that needs NumPy, not for `--help`.

        arguments.path = default_root()
    module, _, function = arguments.action.partition(".")
    report = getattr(importlib.import_module(f"snapshot.cli.commands.{module}"), function)(arguments)
    for line in [json.dumps(report.data)] if arguments.json else report.lines:
        print(printable(line))
    sys.stdout.flush()
    return int(report.has_finding)


def main(argv: Sequence[str] | None = None) -> int:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)  # type: ignore[assignment, unused-ignore]
        try:
            return _run(argv)
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except (SnapshotError, OSError, ImportError) as error:
            _complain("error", error)
            return 2 if isinstance(error, UsageError | NotFoundError) else 1
        except Exception as error:  # Such as Parquet's refusal of a type, or a stored value's own `repr`.
            _complain("error", f"{type(error).__name__}: {error}")
            return 1
        except KeyboardInterrupt:
            return 130
