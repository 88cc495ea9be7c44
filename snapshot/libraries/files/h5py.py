"""h5py."""

from snapshot.libraries.interface import Library
from snapshot.libraries.python import on_disk

LIBRARY = Library(
    essences={("h5py", "HLObject"): lambda v: on_disk(v.file.filename, v.file.mode, v.name)},
    reads_in_c={"h5py": ()},
)
