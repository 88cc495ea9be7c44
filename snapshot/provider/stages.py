"""Keeps the result of a view's job as a snapshot of its own."""

from snapshot.formats.shard import Format
from snapshot.inputs import activity
from snapshot.keys.recipe import Recipe
from snapshot.provider.base import Provider
from snapshot.provider.lookup import Settings
from snapshot.provider.pipeline import PipelineProvider, pipelines_under
from snapshot.provider.stored import stored_under
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.storage.locations import default_root, open_store
from snapshot.views.jobs.job import Job

_FORMAT = Format("zstd:-2", 64 << 20, False)  # Quick to write, since a stage is cheap to make again.


def stage(job: Job, provider: Provider, description: str) -> PipelineProvider:
    """It lies beside the first snapshot under `provider` that may be written to, and else in the default root."""
    sources = stored_under(provider)
    computing = next((pipeline for pipeline in pipelines_under(provider) if pipeline.mode != "read"), None)
    first = computing or sources[0]
    settings = Settings(
        mode="passthrough" if provider.mode == "passthrough" else "auto",
        format=_FORMAT,
        workers=0,
        shows_progress=None if computing is None else computing.settings.shows_progress,
        storage_options=None if computing is None else computing.settings.storage_options,
        trust=frozenset().union(*(source.trust for source in sources)),
        cache=first.cache,
    )
    name = layout.stage_name(first.name, job.kind, description)

    def kept_in(root: Store) -> PipelineProvider:
        # Only the user's code needs observing.
        recipe = Recipe(job, job.finish, fingerprint=None if job.functions else "1")
        return PipelineProvider(recipe, root, name, settings)

    if computing is not None:
        beside = kept_in(computing.root)
        with activity.paused():
            may_stay = settings.mode == "passthrough" or beside.store.takes_writes()
        if may_stay or beside.current() is not None:  # The owner of the cache may have made it already.
            return beside
    with activity.paused():
        root = open_store(default_root())
    return kept_in(root)
