"""The commands and their options. Each names its function in `commands/`, which is imported only if it runs."""

import argparse
import json
from typing import Any, NoReturn

from snapshot.cli import units
from snapshot.errors import UsageError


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


def _add_common_options(command: _ArgumentParser) -> None:
    """They may stand before the command or after it, so none has a default."""
    command.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON, for scripts")
    command.add_argument(
        "--storage-option",
        action="append",
        type=_option,
        default=argparse.SUPPRESS,
        metavar="NAME=VALUE",
        help="passed to fsspec",
    )


def _add_command(commands: Any, name: str, action: str, text: str, has_name: bool = True) -> _ArgumentParser:
    command: _ArgumentParser = commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
    _add_common_options(command)
    command.set_defaults(action=action)
    if has_name:
        command.add_argument("--name", help="the name of one dataset in a root")
    return command


def _add_root(command: _ArgumentParser) -> None:
    command.add_argument(
        "path", nargs="?", help="a root, as a path or URL (default: $SNAPSHOT_DIR, or the user's cache)"
    )


def _add_allow_pickle(command: _ArgumentParser) -> None:
    command.add_argument("--allow-pickle", action="store_true", help="unpickle values, which runs code")


def _add_looking(commands: Any) -> None:
    _add_root(_add_command(commands, "ls", "inspection.ls", "list snapshots"))

    show = _add_command(commands, "show", "inspection.show", "describe a snapshot or a checkpoint")
    show.add_argument("path")

    head = _add_command(commands, "head", "inspection.head", "print the first elements")
    head.add_argument("path")
    head.add_argument("-n", "--count", type=units.count, default=5, help="how many (default: 5)")
    head.add_argument("-i", "--indexes", nargs="+", type=_indexes, metavar="N", help="these in place of the first")
    head.add_argument("-c", "--columns", nargs="+", metavar="NAME", help="only these fields")
    _add_allow_pickle(head)

    diff = _add_command(commands, "diff", "comparing.diff", "say why two versions differ")
    diff.add_argument("a")
    diff.add_argument("b")
    _add_allow_pickle(diff)


def _add_keeping(commands: Any) -> None:
    copy = _add_command(commands, "copy", "copying.copy", "copy a version into another root, where it stands alone")
    copy.add_argument("path")
    copy.add_argument("root")
    copy.add_argument("--as", dest="as_name", metavar="NAME", help="its name there (default: the same)")
    copy.add_argument(
        "--root-option", action="append", type=_option, metavar="NAME=VALUE", help="for ROOT, if it needs others"
    )

    pin = _add_command(commands, "pin", "pins.pin", "keep a version, or a checkpoint's data, from gc and rm")
    pin.add_argument("path")

    unpin = _add_command(commands, "unpin", "pins.unpin", "undo pin")
    unpin.add_argument("path")

    _add_root(
        _add_command(commands, "verify", "verification.verify", "check every checksum of snapshots or checkpoints")
    )


def _add_removing(commands: Any) -> None:
    gc = _add_command(commands, "gc", "cleanup.gc", "remove orphans, and the versions that pass any given limit")
    _add_root(gc)
    gc.add_argument("--keep-last", type=units.count, metavar="N", help="versions for each name and set of arguments")
    gc.add_argument("--older-than", type=units.duration, metavar="AGE", help="time since the last use, such as 30d")
    gc.add_argument(
        "--max-size", type=units.size, metavar="SIZE", help="such as 50GB; the least recently used go first"
    )
    gc.add_argument("--dry-run", action="store_true", help="only say what would go")

    rm = _add_command(commands, "rm", "cleanup.rm", "remove versions, or all versions of a key or a name")
    rm.add_argument("paths", nargs="+", metavar="path")
    rm.add_argument("--all", action="store_true", help="allow the path to be a whole root")
    rm.add_argument("--dry-run", action="store_true", help="only say what would go")

    text = "show or clear this machine's copies of blocks"
    cache = _add_command(commands, "local-cache", "local_cache.local_cache", text, has_name=False)
    cache.add_argument(
        "folder", nargs="?", help="as in local_cache= (default: $SNAPSHOT_LOCAL_CACHE, or the temporary one)"
    )
    cache.add_argument("--clear", action="store_true", help="remove every copy; readers fill them again")


def _add_converting(commands: Any) -> None:
    export = _add_command(
        commands, "export", "conversion.export", "write a snapshot as Parquet, as JSON Lines or for tf.data"
    )
    export.add_argument("path")
    export.add_argument("destination")
    export.add_argument(
        "--format", "--to", choices=["parquet", "jsonl", "tfdata"], help="default: by the ending, and tfdata for none"
    )
    _add_allow_pickle(export)
    export.add_argument("--force", action="store_true", help="replace the destination")

    import_ = _add_command(commands, "import", "conversion.import_", "make a snapshot from a tf.data folder")
    import_.add_argument("source")
    _add_root(import_)


def _add_checkpoints(commands: Any) -> None:
    checkpoint = commands.add_parser("checkpoint", help="merge or convert checkpoints")
    group = checkpoint.add_subparsers(required=True, metavar="COMMAND")

    merge = _add_command(group, "merge", "checkpoints.merge", "merge V2 checkpoints, using them up", has_name=False)
    merge.add_argument("prefixes", nargs="+", metavar="prefix", help="the inputs, and last the destination")
    merge.add_argument("-o", "--output", help="the destination, if all the prefixes are inputs")
    merge.add_argument("--allow-missing-files", action="store_true", help="skip inputs that do not exist")
    merge.add_argument("--keep-dirs", action="store_true", help="leave the inputs' folders when they are empty")

    text = "convert among V1, V2, .npz and .safetensors"
    convert = _add_command(group, "convert", "checkpoints.convert", text, has_name=False)
    convert.add_argument("source")
    convert.add_argument("destination")
    formats = ["v1", "v2", "npz", "safetensors"]
    convert.add_argument("--format", "--to", type=str.lower, choices=formats, help="default: by the ending, else v2")
    convert.add_argument(
        "--only", metavar="PATH", help="take one entry, such as model, and name its tensors from there"
    )
    convert.add_argument("--force", action="store_true", help="replace the destination")


def parser() -> argparse.ArgumentParser:
    whole = _ArgumentParser(prog="snapshot", description="See and manage snapshots and checkpoints.")
    _add_common_options(whole)
    commands = whole.add_subparsers(required=True, metavar="COMMAND")
    _add_looking(commands)
    _add_keeping(commands)
    _add_removing(commands)
    _add_converting(commands)
    _add_checkpoints(commands)
    return whole
