"""`SnapshotDataset` and `load`: the front door."""

import functools
import inspect
import itertools
import math
import operator
import os
import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Self

from snapshot._checks import whole_number
from snapshot.errors import NotFoundError, SnapshotError, SnapshotWarning, UsageError
from snapshot.formats import shard
from snapshot.formats.manifest import Failure
from snapshot.formats.shard import Format
from snapshot.formats.values.classes import Resolver
from snapshot.inputs import blind_spots
from snapshot.keys import key as keys
from snapshot.keys.key import Recipe
from snapshot.keys.reach import Reach
from snapshot.keys.upstream import Upstream
from snapshot.provider.base import Provider, Stored
from snapshot.provider.explanation import Explanation
from snapshot.provider.pipeline import PipelineProvider, Settings
from snapshot.readers import catalog, digests
from snapshot.readers.elements import ElementReader
from snapshot.storage.locations import Location, default_root, open_store
from snapshot.views.base import View
from snapshot.views.stored import StoredSupply, StoredView

if TYPE_CHECKING:
    import pyarrow as pa

    from snapshot.iterator.iterator import SnapshotIterator

_MODES = ("auto", "read", "write", "passthrough")
_FREE_CHECK_SECONDS, _CHECK_SHARE = 0.25, 0.02  # Checking the key takes far longer than reading one element.


class _NoLength(SnapshotError, TypeError):
    """A `TypeError`, so that `list(ds)` goes on to iterate."""


class _Allowance:
    """Time to spend on checking that a version is still valid: a little at once, then a small share of all time."""

    def __init__(self, seconds: float = _FREE_CHECK_SECONDS) -> None:
        self._seconds, self._updated = seconds, time.monotonic()

    def is_left(self) -> bool:
        before, self._updated = self._updated, time.monotonic()
        self._seconds = min(self._seconds + _CHECK_SHARE * (self._updated - before), _FREE_CHECK_SECONDS)
        return self._seconds > 0

    def charge(self) -> None:
        """For the time since `is_left`."""
        before, self._updated = self._updated, time.monotonic()
        self._seconds -= self._updated - before


class _Elements(itertools.chain):  # type: ignore[type-arg]
    """One pass. `chain` steps through the elements of a block with no Python frame in between."""

    runs: Generator[Iterator[Any], None, None]

    def close(self) -> None:
        self.runs.close()


class SnapshotDataset(Upstream):
    """Replays what `source` and `preprocess` yield if nothing that they depend on has changed, and else runs them.

    The options are described in docs/api.md.
    """

    def __init__(
        self,
        source: Any,
        path: Location | None = None,
        *,
        preprocess: Callable[..., Any] | None = None,
        preprocess_batch: int | None = None,
        name: str | None = None,
        fingerprint: str | None = None,
        inputs: Iterable[Location] | Location = (),
        ignore: Iterable[Any] = (),
        mode: str = "auto",
        compression: str | None = "zstd",
        shard_size_bytes: int = 64 << 20,
        workers: int | Executor = 0,
        allow_pickle: bool = False,
        storage_options: dict[str, Any] | None = None,
        progress: bool | None = None,
        on_error: str = "raise",
        trust: Iterable[str] | str = (),
    ) -> None:
        _check_pipeline(source, preprocess, preprocess_batch, workers)
        _warn_of_keys(source)
        if on_error not in ("raise", "skip"):
            raise UsageError(f'on_error must be "raise" or "skip", not {on_error!r}.')
        if on_error == "skip" and preprocess is None:
            raise UsageError(
                'on_error="skip" needs `preprocess`: a generator that has raised cannot go on. '
                "Split it into a source of items and the work for one item."
            )
        if mode not in _MODES:
            raise UsageError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}.")
        if not isinstance(fingerprint, str | None):
            raise UsageError(f'fingerprint must be a string such as "v1", not {type(fingerprint).__name__}.')
        shard.level_of(compression)
        settings = Settings(
            mode=mode,
            format=Format(compression, whole_number("shard_size_bytes", shard_size_bytes, 1), allow_pickle),
            workers=workers,
            shows_progress=progress,
            storage_options=storage_options,
            trust=_trusted(trust),
        )
        watched = (
            list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str | os.PathLike) else [inputs]
        )
        if not all(isinstance(item, str | os.PathLike) for item in watched):
            raise UsageError("inputs must be paths, globs or URLs.")
        ignored = tuple(ignore) if isinstance(ignore, list | tuple | set | frozenset) else (ignore,)
        recipe = Recipe(source, preprocess, preprocess_batch, fingerprint, tuple(map(os.fsdecode, watched)), ignored)
        recipe.skips = on_error == "skip"
        root = open_store(default_root() if path is None else path, storage_options)
        name = _name_of(source) or _name_of(preprocess) or "dataset" if name is None else name
        self._adopt(PipelineProvider(recipe, root, name, settings))

    def _adopt(self, provider: Provider) -> None:
        self._provider, self._supply = provider, StoredSupply(provider)
        self._indexed: StoredView | None = None  # What `len` and indexes serve.
        self._table: tuple[str, Any] | None = None  # The path of a version, and its `ArrowTable`.
        # Apart, so that the `len` with which an epoch starts is checked however busy indexing has been.
        self._for_length, self._for_items = _Allowance(), _Allowance()

    def __getstate__(self) -> dict[str, Any]:
        import multiprocessing.context

        from snapshot.writers.workers import shipping

        # Lambdas and closures travel too.
        provider = self._provider.portable() if isinstance(self._provider, PipelineProvider) else self._provider
        # A data loader's workers must index the very version that their parent has.
        indexed = (
            self._for_indexing(self._for_length) if multiprocessing.context.get_spawning_popen() is not None else None
        )
        shared = indexed and (indexed.stored.version, indexed.resolver.classes, indexed.stored.key)
        return {"parts": shipping.dumps((provider, shared), ())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        provider, shared = pickle.loads(state["parts"])
        self._adopt(provider)
        if shared is not None:
            version, classes, key = shared
            reader = ElementReader(version.store, Resolver(classes, provider.allow_pickle))
            self._indexed = StoredView(provider, Stored(version, reader, key))
            self._for_length = self._for_items = _Allowance(-math.inf)

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        if isinstance(self._provider, PipelineProvider) and self._provider.mode != "read":
            key, classes, reaches = self._provider.recipe._upstream()
            stored = self._provider.current() if key.endswith(keys.WITH_GAPS) else None
            if stored is not None and stored.version.manifest.is_retried:  # No input shows what a retry has added.
                key += f" {stored.version.manifest.spans.digest}"
            return key, classes, reaches
        stored = self._provider.finished()  # Its inputs are not checked, so its content has to count.
        spans = digests.current_spans(stored.version, stored.reader)
        return f"{stored.key} {spans.count} {spans.digest}", stored.reader.resolver.classes, []

    def __iter__(self) -> Iterator[Any]:
        runs = self._provider.runs()
        elements = _Elements.from_iterable(runs)
        elements.runs = runs  # type: ignore[attr-defined]
        self._indexed = None
        return elements

    def iterate(
        self,
        *,
        shuffle: bool = False,
        seed: int = 0,
        epochs: int | None = 1,
        batch_size: int | None = None,
        drop_last: bool = False,
        pad: Any = None,
        transform: Callable[[Any, Any], Any] | None = None,
        rank: int = 0,
        world_size: int = 1,
        equal_ranks: bool = True,
        buffer_bytes: int = 256 << 20,
    ) -> "SnapshotIterator":
        """Epochs of elements or batches that can be resumed exactly. See docs/training.md."""
        from snapshot.iterator.iterator import SnapshotIterator
        from snapshot.iterator.options import Options

        options = Options(
            shuffle, seed, epochs, batch_size, drop_last, pad, transform, rank, world_size, equal_ranks, buffer_bytes
        )
        return SnapshotIterator(self._supply, options)

    def materialize(self, retry: bool = False) -> Self:
        """Finishes the snapshot, unless a valid one is there. With `retry`, the items that were skipped run again."""
        if self._provider.mode != "passthrough":
            self._indexed = StoredView(self._provider, self._provider.materialized(bool(retry)))
        return self

    def _for_indexing(self, allowance: _Allowance) -> StoredView | None:
        """The present view. A loop over indexes spends only a small share of its time on checking that."""
        view = self._indexed  # Another thread may reset the attribute at any time.
        if allowance.is_left() or view is None:
            view = self._refresh()
            allowance.charge()
        if view is not None:
            self._provider.report(view.stored)
        return view

    def _refresh(self) -> StoredView | None:
        view = self._indexed = self._supply.current(self._indexed)
        return view

    def _finished(self, allowance: _Allowance, problem: str) -> View:
        if (view := self._for_indexing(allowance)) is not None:
            return view
        remedy = {
            "passthrough": 'mode="passthrough" stores nothing: use mode="auto" and call materialize().',
            "read": 'mode="read" found none: call materialize() with mode="auto" first.',
        }.get(self._provider.mode, "Call materialize() first.")
        raise _NoLength(f"{problem} {remedy}")

    def __len__(self) -> int:
        return self._finished(self._for_length, "The length is known only once the snapshot is finished.").count

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice) -> Any:
        view = self._finished(self._for_items, "Only a finished snapshot can be indexed.")
        count = view.count
        if isinstance(index, slice):
            return view.gather(range(count)[index])
        if not -count <= (number := operator.index(index)) < count:
            raise IndexError(f"Index {number} is out of range for {count} elements.")
        return view.gather([number % count])[0]

    @property
    def fingerprint(self) -> str:
        """The key of the pipeline as it is now."""
        provider = self._provider
        if isinstance(provider, PipelineProvider):
            return keys.original(provider.fingerprint().key)
        return provider.finished().key

    @property
    def path(self) -> str | None:
        """The location of the version that would be replayed."""
        return None if (view := self._refresh()) is None else view.stored.version.path

    @property
    def complete(self) -> bool:
        """Whether a valid snapshot is there."""
        return self._refresh() is not None

    @property
    def failures(self) -> list[Failure]:
        """The items that the finished snapshot lacks, each with its `position`, and its `item` and `error` as text."""
        return [] if (view := self._refresh()) is None else list(view.stored.version.manifest.failures)

    def explain(self) -> Explanation:
        """Why the next pass replays or computes."""
        return self._provider.explain()

    def spot_check(self, count: int = 8) -> list[str]:
        """Computes `count` items again and stores nothing. Returns how their elements differ from the stored ones."""
        from snapshot.views.spot_check import differences

        count, provider = whole_number("count", count, 1), self._provider
        if not isinstance(provider, PipelineProvider):
            raise UsageError("A loaded snapshot has no code to run. Call spot_check() on the dataset that made it.")
        if (view := self._refresh()) is None:
            raise NotFoundError(f"There is no snapshot to check: {self.explain().summary}. Call materialize() first.")
        provider.use_up_source()
        return differences(provider.recipe, view, count)

    def to_arrow(self) -> "pa.RecordBatchReader":
        """Finishes the snapshot, and streams it as a table with natural names and types."""
        import pyarrow as pa

        from snapshot.readers.tables import ArrowTable

        view = self._supply.finished()
        if self._table is None or self._table[0] != view.stored.version.path:
            table = view.repairing(lambda: ArrowTable(view.stored.reader, view.spans))
            self._table = view.stored.version.path, table
        view.note_use()
        return pa.RecordBatchReader.from_batches(self._table[1].schema, self._table[1].batches())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _summary(self) -> tuple[str, View | None]:
        provider = self._provider
        try:
            view = self._refresh()
        except (SnapshotError, OSError):
            view = None
        if view is None:
            assert isinstance(provider, PipelineProvider)
            return f"SnapshotDataset({provider.name!r}, not finished, in {provider.root.where()})", None
        from snapshot.readers import summary

        version, spans = view.stored.version, view.spans
        facts = f"{spans.count:,} elements", *summary.structures(spans)[:1], f"at {version.store.where(version.home)}"
        return f"SnapshotDataset({version.name!r}, {', '.join(facts)})", view

    def __repr__(self) -> str:
        return self._summary()[0]

    def _repr_html_(self) -> str:
        from snapshot.readers import summary

        title, view = self._summary()
        return summary.html_table(title, self[:5] if view is not None else [])


def load(
    path: Location,
    *,
    name: str | None = None,
    allow_pickle: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> SnapshotDataset:
    """Opens a finished snapshot without its code: `path` is a dataset's `path`, or a root that holds one dataset."""
    if path is None:
        raise NotFoundError("The path is None: the snapshot is not finished yet. Call materialize() on it first.")
    dataset = SnapshotDataset.__new__(SnapshotDataset)
    dataset._adopt(Provider(catalog.locate(path, name, storage_options), allow_pickle))
    return dataset


def _trusted(trust: Any) -> frozenset[str]:
    kinds = list(trust) if isinstance(trust, Iterable) and not isinstance(trust, str) else [trust]
    if not all(isinstance(kind, str) and kind in blind_spots.KINDS for kind in kinds):
        raise UsageError(f"trust must hold any of {', '.join(map(repr, blind_spots.KINDS))}, not {trust!r}.")
    return frozenset(kinds)


def _name_of(function: Any) -> str | None:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None) if callable(function) or inspect.isgenerator(function) else None
    return name if isinstance(name, str) and not name.startswith("<") else None


def _warn_of_keys(source: Any) -> None:
    """Of sources that look like rows, but yield names."""
    kinds = {(cls.__module__.partition(".")[0], cls.__name__) for cls in type(source).__mro__}
    if ("pandas", "DataFrame") in kinds:
        problem = 'A DataFrame yields the names of its columns. For its rows, pass frame.to_dict("records")'
    elif not kinds.isdisjoint({("datasets", "DatasetDict"), ("datasets", "IterableDatasetDict")}):
        problem = f'A DatasetDict yields the names of its splits. For rows, pass data["{next(iter(source), "train")}"]'
    else:
        return
    warnings.warn(f"{problem} as the source. For the names, pass a list of them.", SnapshotWarning, stacklevel=3)


def _check_pipeline(source: Any, preprocess: Any, batch: Any, workers: Any) -> None:
    if isinstance(source, str | bytes | os.PathLike):
        raise UsageError(
            f"The source is a {type(source).__name__}. Pass a generator function or a collection of items as the "
            "source, and the cache's location second; `load` opens a stored snapshot."
        )
    if not (callable(source) or hasattr(source, "__iter__") or hasattr(source, "__getitem__")):
        raise UsageError(f"The source must be a function or an iterable, not {type(source).__name__}.")
    if inspect.isgenerator(source) and inspect.getgeneratorstate(source) != inspect.GEN_CREATED:
        raise UsageError("This generator has already started, so its first elements are gone. Pass its function.")
    if preprocess is not None and not callable(preprocess):
        raise UsageError(f"preprocess must be a function, not {type(preprocess).__name__}.")
    if batch is not None:
        whole_number("preprocess_batch", batch, 1)
    if not isinstance(workers, Executor):
        whole_number("workers", workers, 0)
    if preprocess is None and (workers or batch):
        raise UsageError(
            f"{'workers' if workers else 'preprocess_batch'} needs `preprocess`: one generator cannot be divided. "
            "Split it into a cheap source and the work for one item:\n"
            "    def work(path):\n        yield tokenize(path.read_text())\n"
            "    SnapshotDataset(paths, preprocess=work, workers=8)"
        )
