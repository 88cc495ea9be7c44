"""SciPy."""

from snapshot.libraries.interface import Library

LIBRARY = Library(
    essences={("scipy", "cKDTree"): lambda v: (v.data, v.indices, v.leafsize, v.boxsize)},
    scratch={("scipy", "_spbase"): ("_has_canonical_format", "_has_sorted_indices")},
)
