"""`SnapshotDataset` and `load`: the front door."""

import itertools
import operator
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Literal, Self

from snapshot import arguments
from snapshot._checks import whole_number
from snapshot._words import counted
from snapshot.errors import NotFoundError, SnapshotError, UsageError, warn
from snapshot.formats import shard
from snapshot.formats.manifest import Failure
from snapshot.formats.shard import Format
from snapshot.inputs import activity
from snapshot.iterator.tagged_indexes import Drawn, TaggedIndex
from snapshot.keys import key as keys
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.reach import Reach
from snapshot.keys.walk.upstream import Upstream
from snapshot.provider import source_attributes
from snapshot.provider.base import Provider
from snapshot.provider.explanation import Explanation
from snapshot.provider.lookup import Settings
from snapshot.provider.pipeline import PipelineProvider, pipelines_under
from snapshot.provider.stored import LoadedProvider
from snapshot.readers import catalog
from snapshot.readers.rows import all_resolved
from snapshot.storage.locations import Location, default_root, open_store
from snapshot.views.base import View
from snapshot.views.stored import StoredView

if TYPE_CHECKING:
    import pyarrow as pa

    from snapshot.iterator.iterator import SnapshotIterator
    from snapshot.readers.tables import ArrowTable
    from snapshot.views.operations import Operation


class _NoLength(SnapshotError, TypeError):
    """A `TypeError`, so that `list(ds)` goes on to iterate."""


class _Elements(itertools.chain):  # type: ignore[type-arg]
    """One pass. `chain` steps through the elements of a block with no Python frame in between."""

    runs: Generator[Iterator[Any], None, None]

    def close(self) -> None:
        self.runs.close()


class SnapshotDataset(Upstream):
    """Runs a pipeline once and stores what it yields. Later passes replay that, until something it depends on changes.

    Loop over it, or call `materialize()` and index it. `explain()` says why it would compute again.

    Args:
        source: A generator function of no arguments, a collection, or any other iterable. Of a map-style dataset each
            index is an item, so it needs no `preprocess` for `workers`, `on_error` and reuse by item.
        path: The folder or URL for the snapshots. Default: `$SNAPSHOT_DIR`, or else the user's cache folder.
        preprocess: Turns one item of the source into an element, or yields any number. With it, an edit or a crash
            costs only the items concerned. It must depend on its item alone.
        preprocess_batch: `preprocess` then gets a list of up to so many items, and returns an element for each.
        name: Groups the versions of this pipeline. Default: the name of the source, or else of `preprocess`.
        fingerprint: A string that stands for all the code. Change it yourself when the code changes.
        inputs: Files, folders, globs or URLs to watch, beyond those that the pipeline is seen to read.
        ignore: Objects, names, fields such as "args.lr", and paths that do not decide the elements.
        mode: "auto" replays if it can. "read" never computes, "write" always does, and "passthrough" stores nothing.
        compression: "zstd", "zstd:LEVEL" or None.
        shard_size_bytes: A file ends after about so many bytes, before compression.
        workers: A number of processes, or an `Executor` such as Dask's, that runs `preprocess`.
        allow_pickle: Store with pickle the values that have no exact encoding. Readers must pass it too.
        storage_options: For fsspec, such as credentials. They are never stored.
        progress: Whether a bar shows while it computes. Default: in a terminal or a notebook.
        on_error: "skip" leaves out an item whose `preprocess` raises, and lists it in `failures`.
        trust: Blind spots that you vouch for: "network", "subprocess", "random", "time", "native" or "state".
        local_cache: A folder on this machine for copies of blocks, which make indexes fast and spare downloads.
            Default: `$SNAPSHOT_LOCAL_CACHE`, or else a temporary folder for indexes only. False: no copies.
        local_cache_bytes: The limit of that folder. Default: half of the free space, and at most 100 GiB.
        lazy: `len` and indexes work at once, and an item is computed when it is first asked for. The source needs a
            length and indexes, and each item must give one element.
        concurrency: How many calls of `preprocess` each process has in flight. Default: 16 for an `async def`, else 1.
        batch_as: With "columns", `preprocess` gets a dict of lists, of `preprocess_batch` or 1,000 rows, and returns
            one of any length.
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
        local_cache: Location | Literal[False] | None = None,
        local_cache_bytes: int | None = None,
        lazy: bool = False,
        concurrency: int | None = None,
        batch_as: str = "rows",
    ) -> None:
        arguments.check_pipeline(source, preprocess, preprocess_batch, workers)
        shard.level_of(compression)
        columns = arguments.rows_in_columns(batch_as, preprocess_batch, preprocess)
        recipe = Recipe(
            source=source,
            preprocess=preprocess,
            batch=None if columns else preprocess_batch,
            columns=columns,
            fingerprint=fingerprint,
            inputs=arguments.watched(inputs),
            ignore=arguments.ignored(ignore),
            skips=on_error == "skip",
        ).by_index()
        recipe.concurrency = arguments.concurrency(concurrency, recipe.preprocess, workers)
        arguments.check_choices(recipe.preprocess is not None, on_error, mode, fingerprint)
        settings = Settings(
            mode=mode,
            format=Format(compression, whole_number("shard_size_bytes", shard_size_bytes, 1), allow_pickle),
            workers=workers,
            shows_progress=progress,
            storage_options=storage_options,
            trust=arguments.trusted(trust),
            cache=arguments.local_cache(local_cache, local_cache_bytes),
        )
        root = open_store(default_root() if path is None else path, storage_options)
        name = arguments.name_of(source) or arguments.name_of(preprocess) or "dataset" if name is None else name
        if lazy:
            from snapshot.provider.lazy import LazyProvider

            arguments.check_lazy(recipe, mode)
            self._use(LazyProvider(recipe, root, name, settings))
        else:
            self._use(PipelineProvider(recipe, root, name, settings))

    def _use(self, provider: Provider) -> None:
        self._provider = provider
        self._table: tuple[Any, ArrowTable] | None = None  # After the token of its view.
        self._is_pass_starting = False

    if not TYPE_CHECKING:  # A type checker would let any misspelled name pass.

        def __getattr__(self, name):
            """Public attributes of a dataset that is the source, such as `classes` and `targets`."""
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)
            return source_attributes.read(self._provider, name)

    def __getstate__(self) -> dict[str, Any]:
        import multiprocessing.context

        from snapshot.writers.workers import shipping

        if multiprocessing.context.get_spawning_popen() is not None:
            self._provider.indexing.for_length()  # So that there is a view for the new process to share.
        return {"provider": shipping.dumps(self._provider, ())}  # Lambdas and closures travel too.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._use(pickle.loads(state["provider"]))

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        return self._provider._upstream()

    def __iter__(self) -> Iterator[Any]:
        self._provider.before_pass()
        runs, self._is_pass_starting = self._pass(), True
        elements = _Elements.from_iterable(runs)
        elements.runs = runs  # type: ignore[attr-defined]
        return elements

    def _pass(self) -> Generator[Iterator[Any], None, None]:
        self._is_pass_starting = False
        yield from self._provider.runs()
        self._provider.indexing.end_pass()  # Only now, since trainers look at a first element.

    def iterate(
        self,
        *,
        shuffle: bool | Literal["full", "parts"] = False,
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
        bucket_by: str | int | None = None,
        max_tokens: int | None = None,
        pad_to: int | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        on_error: str = "raise",
    ) -> "SnapshotIterator":
        """Epochs of elements or batches. The iterator's `state_dict()` resumes them at the very next one.

        Args:
            shuffle: True gives another order in each epoch, mixed within `buffer_bytes`. "full" gives a uniform
                permutation at any size, and reads through the local copy. "parts" draws on each part of a mix until
                it is used up, and its state survives a change of the weights or the parts.
            seed: Decides the order, and what `transform` draws.
            epochs: How many; None runs for ever.
            batch_size: Elements in a batch. None gives single elements.
            drop_last: Leave out an epoch's short last batch.
            pad: The number that ragged arrays and lists are padded with, or a dict with one for each key.
            transform: `transform(element, rng)` runs after the cache and before batching. `rng` is a NumPy generator.
            rank: Which share of each epoch this process gets, from 0.
            world_size: The number of processes that share each epoch.
            equal_ranks: A share that is one element short repeats one, so that all ranks take as many steps.
            buffer_bytes: The data that a shuffle holds at once.
            bucket_by: The name of a field. Elements in which it has a like length go into one batch.
            max_tokens: In place of `batch_size`: a limit on a batch's rows times its longest.
            pad_to: Pad lengths up to a multiple of this.
            collate: Makes each batch from a list of elements.
            on_error: "skip" leaves out an element whose transform raises, with a warning.
        """
        from snapshot.iterator.iterator import SnapshotIterator
        from snapshot.iterator.options import Options

        options = Options(
            shuffle=shuffle,
            seed=seed,
            epochs=epochs,
            batch_size=batch_size,
            drop_last=drop_last,
            pad=pad,
            transform=transform,
            rank=rank,
            world_size=world_size,
            equal_ranks=equal_ranks,
            buffer_bytes=buffer_bytes,
            bucket_by=bucket_by,
            max_tokens=max_tokens,
            pad_to=pad_to,
            collate=collate,
            on_error=on_error,
        )
        self._provider.before_pass()
        return SnapshotIterator(self._provider, options)

    def materialize(self, retry: bool = False) -> Self:
        """Finishes the snapshot, unless a valid one is there, and returns this dataset.

        From then on `len` and indexes serve that version, whatever happens to the code and the inputs, until the next
        `materialize()` or pass. With `retry`, the items that were skipped run again.
        """
        self._provider.indexing.fix(self._provider.materialize(bool(retry)))
        return self

    def _view(self, operation: "Operation") -> "SnapshotDataset":
        from snapshot.provider.derived import DerivedProvider

        return dataset_of(DerivedProvider(operation, [provider_of(self)]))

    def select(self, indices: Any) -> "SnapshotDataset":
        """A view of the elements at `indices`: whole numbers, negative or repeated too, a slice, or a boolean mask."""
        from snapshot.views.operations import Select

        return self._view(Select(indices))

    def select_columns(self, names: Iterable[str] | str) -> "SnapshotDataset":
        """A view in which each element is a dict of only the keys in `names`."""
        from snapshot.views.operations import SelectColumns

        return self._view(SelectColumns(names))

    def filter(self, predicate: Callable[[Any], Any]) -> "SnapshotDataset":
        """A view of the elements for which `predicate(element)` is true.

        Which those are is cached, and found again when the predicate, what it reads, or the elements change.
        """
        from snapshot.views.operations import Filter

        return self._view(Filter(predicate))

    def split(self, fractions: Mapping[Any, float], *, by: Any = None, seed: int = 0) -> dict[Any, "SnapshotDataset"]:
        """A view for each key of `fractions`, which add up to 1. Each keeps the source's order.

        Args:
            fractions: Such as `{"train": 0.98, "val": 0.02}`.
            by: The name of a field, or a function of an element. Elements with one value stay on one side, and none
                changes sides as the data grows. Without it the sizes are exact.
            seed: Another seed gives another split.
        """
        from snapshot.views.operations import Split

        return {name: self._view(side) for name, side in Split.sides(fractions, by, seed).items()}

    def with_transform(self, function: Callable[[Any], Any]) -> "SnapshotDataset":
        """A view that gives `function(element)`. It runs on every read and is never stored, so it may be random."""
        from snapshot.views.operations import WithTransform

        return self._view(WithTransform(function))

    def pack(
        self, length: int, *, fields: Iterable[str] | None = None, whole: bool = False, overlong: str = "error"
    ) -> "SnapshotDataset":
        """A view of the sequences joined into packs. Dict elements gain `position_ids`, which restart with each.

        Args:
            length: The number of items in a pack. The last pack may be shorter.
            fields: The keys to pack side by side. Default: every list or one-dimensional array of numbers, except
                `attention_mask`. The padding that such a mask marks is removed.
            whole: Cut no sequence, and fill each pack as well as may be.
            overlong: With `whole`, what becomes of a sequence longer than a pack: "error", "truncate" or "drop".
        """
        from snapshot.views.operations import Pack

        return self._view(Pack(length, fields, whole, overlong))

    def _unfinished(self, problem: str) -> _NoLength:
        mode, is_hint, self._is_pass_starting = self._provider.mode, self._is_pass_starting, False
        remedy = {
            "passthrough": 'mode="passthrough" stores nothing: use mode="auto" and call materialize().',
            "read": 'mode="read" found none: call materialize() with mode="auto" first.',
        }.get(mode, "Call materialize() first, which also keeps that version for a whole training run.")
        # `list(ds)` asks for the length only as a hint, and nobody sees that error.
        reason = (
            "" if is_hint or mode == "passthrough" else f", and this one is not: {self._provider.indexing.reason()}"
        )
        return _NoLength(f"{problem}{reason}. {remedy}")

    def _indexed(self) -> View:
        if (view := self._provider.indexing.for_items()) is None:
            raise self._unfinished("Only a finished snapshot can be indexed")
        return view

    def __len__(self) -> int:
        if (view := self._provider.indexing.for_length()) is None:
            raise self._unfinished("The length is known only once the snapshot is finished")
        return view.count

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice | Sequence[int]) -> Any:
        view = self._provider.indexing.for_items() or self._indexed()
        if type(index) is int and 0 <= index < view.count:
            return view.element(index)
        if isinstance(index, slice):
            return _gathered(view, range(view.count)[index])
        if isinstance(index, list | range) or getattr(index, "ndim", 0) == 1:
            return _gathered(view, _numbers(index, view.count))
        return view.element(_number(index, view.count))

    def read(self, index: int, field: Any = None, region: Any = None) -> Any:
        """`self[index][field][region]`. Of a large element it reads little more than that.

        Args:
            index: The element's number.
            field: A key or a position in it. None for an element that is itself an array.
            region: What NumPy takes as an index, such as `numpy.s_[10:74, :, 5]`. None for the whole field.
        """
        view = self._indexed()
        return view.read(_number(index, view.count), field, region)

    def __getitems__(self, indexes: Iterable[int]) -> list[Any]:
        """The elements at several indexes. A `DataLoader` fetches each batch with it."""
        if type(indexes) is list and indexes and type(indexes[0]) is TaggedIndex:
            return Drawn(self._indexed(), indexes)
        if type(self).__getitem__ is not SnapshotDataset.__getitem__:  # A subclass's own must not be passed by.
            return [self[index] for index in indexes]
        view, numbers = self._indexed(), list(map(operator.index, indexes))
        if numbers and (min(numbers) < 0 or max(numbers) >= view.count):
            numbers = [_number(index, view.count) for index in numbers]
        return _gathered(view, numbers)

    @property
    def fingerprint(self) -> str:
        """The key of the pipeline as it is now."""
        if isinstance(provider := self._provider, PipelineProvider):
            return keys.original(provider.fingerprint().key)
        return self._provider.key()

    @property
    def path(self) -> str | None:
        """The location of the version that would be replayed. None if there is none, and for a view."""
        view = self._provider.current()
        return view.version.path if isinstance(view, StoredView) else None

    @property
    def complete(self) -> bool:
        """Whether a valid snapshot is there."""
        return self._provider.current() is not None

    @property
    def failures(self) -> list[Failure]:
        """The items that the finished snapshot lacks, each with its `position`, and its `item` and `error` as text."""
        return self._provider.failures()

    def explain(self) -> Explanation:
        """Why the next pass replays or computes."""
        return self._provider.explain()

    def pending(self) -> int | None:
        """How many items the next pass would compute. It runs the source, and no `preprocess`.

        A bare generator has no items, so for one that is not up to date the answer is None.
        """
        from snapshot.provider.adoption import adopting

        counts = [adopting.pending(provider) for provider in pipelines_under(self._provider)]
        return None if None in counts else sum(filter(None, counts))

    def adopt(self, token: str, *, check: int = 8) -> Self:
        """Keeps stored results through an edit that you know to be harmless, and returns this dataset.

        Args:
            token: From `explain().token`. It names the pipeline as it is now and the nearest stored results, and you
                vouch that their differences in code, values and packages change none. It covers no later edit.
            check: So many items are computed and compared first. A difference raises, and nothing is adopted.
        """
        from snapshot.provider.adoption import adopting

        if not isinstance(token, str) or not token:
            raise UsageError(
                f"adopt() takes the text in explain().token, not {token!r}. None means that there is nothing to adopt."
            )
        if not (pipelines := pipelines_under(self._provider)):
            raise UsageError(
                "A loaded snapshot has no code that could adopt results. Call adopt() on the dataset that made it."
            )
        adopting.adopt(pipelines, token, whole_number("check", check, 0))
        return self

    def spot_check(self, count: int = 8) -> list[str]:
        """Computes `count` items again and stores nothing. Returns how their elements differ from the stored ones."""
        from snapshot.provider.spot_check import differences

        count = whole_number("count", count, 1)
        if not (pipelines := pipelines_under(self._provider)):
            raise UsageError("A loaded snapshot has no code to run. Call spot_check() on the dataset that made it.")
        return [difference for pipeline in pipelines for difference in differences(pipeline, count)]

    def to_arrow(self) -> "pa.RecordBatchReader":
        """Finishes the snapshot, and streams it as a table with natural names and types."""
        import pyarrow as pa

        table = self._table_of(self._provider.finished())
        return pa.RecordBatchReader.from_batches(table.schema, table.batches())

    def _table_of(self, view: View) -> "ArrowTable":
        from snapshot.readers.tables import ArrowTable

        if self._table is None or self._table[0] != view.token or view.functions:
            table = view.repairing(lambda: ArrowTable(view.columns, view.resolver))
            self._table = view.token, table
        view.note_use()
        return self._table[1]

    def to_huggingface(self) -> Any:
        """A memory-mapped `datasets.Dataset` of the elements, for trainers that take no other, such as TRL's.

        Its file is written once into the cache of Hugging Face datasets, and its fingerprint follows the elements.
        """
        from snapshot.views.huggingface import exported

        view = self._provider.finished()
        view.note_use()
        return exported(view)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _current_if_readable(self) -> View | None:
        try:
            return self._provider.current()
        except (SnapshotError, OSError):
            return None

    def __repr__(self) -> str:
        return self._provider.summary(self._current_if_readable())

    def _repr_html_(self) -> str:
        from snapshot.readers import summary

        view = self._current_if_readable()
        runs = view.runs(0, min(view.count, 5)) if view is not None else ()
        return summary.html_table(self._provider.summary(view), all_resolved([e for _, run in runs for e in run]))


def load(
    path: Location,
    *,
    name: str | None = None,
    allow_pickle: bool = False,
    storage_options: dict[str, Any] | None = None,
    local_cache: Location | Literal[False] | None = None,
    local_cache_bytes: int | None = None,
) -> SnapshotDataset:
    """Opens a finished snapshot without its code, and without checking its inputs.

    Args:
        path: A dataset's `path`, or a root. Of the one dataset in a root it takes the version that was last given.
        name: Chooses among the datasets in a root.
        allow_pickle: Unpickle the values that were stored so. That runs code from the snapshot.
        storage_options: For fsspec, such as credentials.
        local_cache: A folder for copies of blocks, as in `SnapshotDataset`. A bucket is then downloaded only once.
        local_cache_bytes: The limit of that folder.
    """
    if path is None:
        raise NotFoundError("The path is None: the snapshot is not finished yet. Call materialize() on it first.")
    cache = arguments.local_cache(local_cache, local_cache_bytes)
    version = catalog.locate(path, name, storage_options)
    for recorder in activity.downstream() if version.id not in str(path) else ():
        recorder.note_load(version.store.root)
    return dataset_of(LoadedProvider(version, allow_pickle, cache))


def dataset_of(provider: Provider) -> SnapshotDataset:
    dataset = SnapshotDataset.__new__(SnapshotDataset)
    dataset._use(provider)
    return dataset


def provider_of(dataset: SnapshotDataset) -> Provider:
    """For a view or a loader, which reads past the dataset's methods."""
    for name in ("__getitem__", "__iter__"):
        if getattr(type(dataset), name) is not getattr(SnapshotDataset, name):
            warn(
                f"Views and SnapshotLoader read the stored elements, and do not call {type(dataset).__name__}.{name}. "
                "To change each element as it is read, use with_transform()."
            )
    return dataset._provider


def _gathered(view: View, numbers: Sequence[int]) -> list[Any]:
    elements = view.gather(numbers)
    return all_resolved(elements) if view.functions else elements


def _numbers(indexes: Any, count: int) -> list[int]:
    listed = indexes.tolist() if hasattr(indexes, "tolist") else indexes
    if any(isinstance(index, bool) for index in listed):
        raise TypeError("A mask is no index. Use select(mask).")
    return [_number(index, count) for index in listed]


def _number(index: Any, count: int) -> int:
    try:
        number = operator.index(index)
    except TypeError:
        remedy = "For a field, use select_columns()" if isinstance(index, str) else "For several, pass a list"
        raise TypeError(f"An index is a whole number or a slice, not {index!r:.80}. {remedy}.") from None
    if not -count <= number < count:
        raise IndexError(f"Index {number} is out of range for {counted(count, 'element')}.")
    return number % count
