"""The names of a model's tensors, less what wrappers add to them."""

from collections.abc import Collection

_COMPILED = "_orig_mod"  # What `torch.compile` calls the model inside it, at any depth.
_PARALLEL = "module."  # And `DistributedDataParallel`, at the top.


def uncompiled(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != _COMPILED)


def unwrapped(names: Collection[str]) -> dict[str, str]:
    """For each name, that of the bare model. They stay as they are if two would become one."""
    bare = {name: uncompiled(name) for name in names}
    while bare and all(name.startswith(_PARALLEL) for name in bare.values()):
        bare = {name: short.removeprefix(_PARALLEL) for name, short in bare.items()}
    return bare if len(set(bare.values())) == len(bare) else {name: name for name in names}
