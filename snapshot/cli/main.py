"""The command line. Exit status: 0, 1 for a finding (damage, a difference, a failure), 2 for misuse."""

import argparse
import importlib
import json
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from snapshot.cli import units
from snapshot.cli.output import printable
from snapshot.errors import NotFoundError, SnapshotError, UsageError


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return name, json.loads(value) if value in ("true", "false") or value.startswith("{") else value


def _indexes(text: str) -> list[int]:
    try:
        return [int(word) for word in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError("write whole numbers, such as 3 7 -1") from None


def _parser() -> _ArgumentParser:
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("--json", action="store_true", help="print JSON, for scripts")
    common.add_argument(
        "--storage-option", action="append", type=_option, metavar="NAME=VALUE", help="passed to fsspec"
    )
    parser = _ArgumentParser(prog="snapshot", description="See and manage snapshots and checkpoints.", parents=[common])
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: str, text: str, group: Any = commands, named: bool = True) -> Any:
        sub = group.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".", parents=[common])
        sub.set_defaults(action=action)
        if named:
            sub.add_argument("--name", help="the name of one dataset in a root")
        return sub

    def root(sub: Any) -> None:
        sub.add_argument(
            "path", nargs="?", help="a root, as a path or URL (default: $SNAPSHOT_DIR, or the user's cache)"
        )

    root(command("ls", "inspection.ls", "list snapshots"))
    command("show", "inspection.show", "describe a snapshot or a checkpoint").add_argument("path")
    sub = command("head", "inspection.head", "print the first elements")
    sub.add_argument("path")
    sub.add_argument("-n", "--count", type=units.count, default=5, help="how many (default: 5)")
    sub.add_argument("-i", "--indexes", nargs="+", type=_indexes, metavar="N", help="these in place of the first")
    sub.add_argument("-c", "--columns", nargs="+", metavar="NAME", help="only these fields")
    sub.add_argument("--allow-pickle", action="store_true", help="unpickle values, which runs code")
    sub = command("diff", "comparing.diff", "say why two versions differ")
    sub.add_argument("a")
    sub.add_argument("b")
    sub.add_argument("--allow-pickle", action="store_true", help="unpickle values, which runs code")
    sub = command("copy", "copying.copy", "copy a version into another root, where it stands alone")
    sub.add_argument("path")
    sub.add_argument("root")
    sub.add_argument("--as", dest="as_name", metavar="NAME", help="its name there (default: the same)")
    sub.add_argument(
        "--root-option", action="append", type=_option, metavar="NAME=VALUE", help="for ROOT, if it needs others"
    )
    command("pin", "pins.pin", "keep a version, or a checkpoint's data, from gc and rm").add_argument("path")
    command("unpin", "pins.unpin", "undo pin").add_argument("path")
    root(command("verify", "verification.verify", "check every checksum of snapshots or checkpoints"))
    sub = command("gc", "cleanup.gc", "remove orphans, and the versions that pass any given limit")
    root(sub)
    sub.add_argument("--keep-last", type=units.count, metavar="N", help="versions for each name and set of arguments")
    sub.add_argument("--older-than", type=units.duration, metavar="AGE", help="time since the last use, such as 30d")
    sub.add_argument(
        "--max-size", type=units.size, metavar="SIZE", help="such as 50GB; the least recently used go first"
    )
    sub.add_argument("--dry-run", action="store_true", help="only say what would go")
    sub = command("rm", "cleanup.rm", "remove versions, or all versions of a key or a name")
    sub.add_argument("paths", nargs="+", metavar="path")
    sub.add_argument("--all", action="store_true", help="allow the path to be a whole root")
    sub.add_argument("--dry-run", action="store_true", help="only say what would go")
    sub = command(
        "local-cache", "local_cache.local_cache", "show or clear this machine's copies of blocks", named=False
    )
    sub.add_argument(
        "folder", nargs="?", help="as in local_cache= (default: $SNAPSHOT_LOCAL_CACHE, or the temporary one)"
    )
    sub.add_argument("--clear", action="store_true", help="remove every copy; readers fill them again")
    sub = command("export", "conversion.export", "write a snapshot as Parquet, as JSON Lines or for tf.data")
    sub.add_argument("path")
    sub.add_argument("destination")
    sub.add_argument(
        "--format", "--to", choices=["parquet", "jsonl", "tfdata"], help="default: by the ending, and tfdata for none"
    )
    sub.add_argument("--allow-pickle", action="store_true", help="unpickle values, which runs code")
    sub.add_argument("--force", action="store_true", help="replace the destination")
    sub = command("import", "conversion.import_", "make a snapshot from a tf.data folder")
    sub.add_argument("source")
    root(sub)
    group = commands.add_parser("checkpoint", help="merge or convert checkpoints").add_subparsers(
        required=True, metavar="COMMAND"
    )
    sub = command("merge", "checkpoints.merge", "merge V2 checkpoints, using them up", group, named=False)
    sub.add_argument("prefixes", nargs="+", metavar="prefix", help="the inputs, and last the destination")
    sub.add_argument("-o", "--output", help="the destination, if all the prefixes are inputs")
    sub.add_argument("--allow-missing-files", action="store_true", help="skip inputs that do not exist")
    sub.add_argument("--keep-dirs", action="store_true", help="leave the inputs' folders when they are empty")
    sub = command("convert", "checkpoints.convert", "convert among V1, V2, .npz and .safetensors", group, named=False)
    sub.add_argument("source")
    sub.add_argument("destination")
    sub.add_argument(
        "--format",
        "--to",
        type=str.lower,
        choices=["v1", "v2", "npz", "safetensors"],
        help="default: by the ending, else v2",
    )
    sub.add_argument("--only", metavar="PATH", help="take one entry, such as model, and name its tensors from there")
    sub.add_argument("--force", action="store_true", help="replace the destination")
    return parser


def _complain(kind: str, message: object) -> None:
    from snapshot.storage.base import redact

    first, *listed = (printable(" ".join(part.split())) for part in redact(str(message)).split("\n  "))
    print(f"snapshot: {kind}: {first}", *listed, sep="\n  ", file=sys.stderr)


def _run(argv: Sequence[str] | None) -> int:
    arguments = _parser().parse_args(argv)
    arguments.json = getattr(arguments, "json", False)
    arguments.storage_options = dict(getattr(arguments, "storage_option", ()))
    arguments.was_given = getattr(arguments, "path", "") is not None
    if not arguments.was_given:
        from snapshot.storage.locations import default_root  # Like all that needs NumPy, not for `--help`.

        arguments.path = default_root()
    module, _, function = arguments.action.partition(".")
    report = getattr(importlib.import_module(f"snapshot.cli.{module}"), function)(arguments)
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
