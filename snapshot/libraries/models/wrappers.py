"""Numba and wrapt, whose objects stand for a function."""

from snapshot.libraries.interface import Library

LIBRARY = Library(
    compilers=("numba",),
    essences={(name, "FunctionWrapper"): lambda v: (v.__wrapped__, v._self_wrapper) for name in ("wrapt", "_wrappers")},
)
