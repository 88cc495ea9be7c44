import numpy as np
import pytest
import scipy.sparse

from snapshot import SnapshotDataset
from snapshot.formats.values.sparse import BUILDERS
from tests.support import assert_same

# It has a duplicate, a stored zero and unsorted indexes.
UNTIDY = scipy.sparse.csr_array((np.float32([1, 0, 3, 4]), np.int64([2, 0, 2, 1]), np.int64([0, 3, 4])), (2, 4))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo", "dia", "lil", "dok"])
def test_every_format_replays_exactly_without_pickle(root, form, kind):
    cls = getattr(scipy.sparse, f"{form}_{kind}")
    values = [cls(UNTIDY.copy()), cls((3, 2), dtype=np.int8)]
    dataset = SnapshotDataset(lambda: ({"x": value} for value in values), root, fingerprint="1").materialize()
    for replayed in ([row["x"] for row in dataset], next(dataset.iterate(batch_size=2))["x"]):
        for found, value in zip(replayed, values, strict=True):
            assert (type(found), found.nnz) == (cls, value.nnz)
            assert_same(found.toarray(), value.toarray())
            for name in {"data", "indices", "indptr", "coords", "offsets"} & vars(value).keys():
                assert_same(getattr(found, name), getattr(value, name))


def test_indexes_outside_the_array_are_refused():
    with pytest.raises(ValueError, match="indices"):
        BUILDERS["scipy.sparse"]("csr_array", (2, 2), UNTIDY.data, UNTIDY.indices, UNTIDY.indptr)
