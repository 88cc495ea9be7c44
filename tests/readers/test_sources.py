from snapshot import SnapshotDataset
from snapshot.formats.values.classes import Resolver
from snapshot.readers import catalog
from snapshot.readers.elements import ElementReader
from snapshot.readers.sources import StoreBlocks
from tests.support import shards


class InMemory:
    is_remote = False

    def __init__(self, version):
        source = StoreBlocks(version.store)
        self.blocks = {span.block: source.fill([span])[0] for span in version.manifest.spans}

    def fill(self, run, targets=None):
        return [self.blocks[span.block].copy() for span in run]


def test_another_source_can_stand_in_front_of_the_store(root):
    SnapshotDataset(range(9000), root, preprocess=str, shard_size_bytes=10_000).materialize()
    version = catalog.locate(root, None, None)
    reader, spans = ElementReader(version.store, Resolver(), InMemory(version)), version.manifest.spans
    for shard in shards(root):
        shard.unlink()
    assert [element for _, run in reader.runs(spans, 0, 9000) for element in run] == list(map(str, range(9000)))
