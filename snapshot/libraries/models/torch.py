"""PyTorch."""

import io
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import CodeType
from typing import Any

from xxhash import xxh3_128_digest

from snapshot.libraries.interface import (
    ClassName,
    Hook,
    Joiner,
    Library,
    Meaning,
    Parts,
    Randomness,
    Setting,
    StateInMemory,
    loaded,
)

_DEVICES = ("cpu", "cuda", "xpu")
_GROUPS, _WORKERS = "torch.distributed.distributed_c10d", "torch.utils.data._utils.worker"
# The last is what a call of a model runs.
_NEED_GRADIENTS = frozenset({"requires_grad", "requires_grad_", "grad_fn", "is_grad_enabled", "_call_impl"})


def is_plain_tensor(value: Any) -> bool:
    return type(value).__name__ == "Tensor" and type(value).__module__ == "torch"


def hide_from_compilers(function: Any) -> None:
    """What `torch.compiler.assume_constant_result` does: the compiler calls it, and does not look inside."""
    vars(function)["_dynamo_marked_constant"] = True


def keep_from_compilers(code: CodeType) -> bool:
    """For a hook that the interpreter calls inside compiled code: neither it nor what it calls is compiled.

    False if a compiler is loaded that cannot be told so.
    """
    if loaded("torch._dynamo") is None:
        return True
    try:
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        frames.set_code_exec_strategy(
            code, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        )
    except AttributeError:
        return False
    return True


def _scripted(function: Any) -> Parts | None:
    """Its graph without the comments that give lines. The graph does not show the values of constant tensors."""
    text = re.sub(r" # .*:\d+:\d+$", "", str(function.inlined_graph), flags=re.MULTILINE)
    return None if "Tensor = prim::Constant" in text or "<Tensor>" in text or "PythonOp" in text else (text,)


def _scripted_module(module: Any) -> Parts:
    """Its saved form without the lines of its source, and the hooks that Python runs around it."""
    with zipfile.ZipFile(io.BytesIO(module._c.save_to_buffer())) as saved:
        names = sorted(name for name in saved.namelist() if not name.endswith((".debug_pkl", "/serialization_id")))
        members = [(name.encode(), xxh3_128_digest(saved.read(name))) for name in names]
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return members, hooks


def _of_module(state: Mapping[str, Any], bases: set[ClassName]) -> Mapping[str, Any]:
    """Hooks are keyed by a global counter, and transformers adds its own when hidden states are first asked for."""
    kept = dict(state)
    for name, hooks in state.items():
        if "_hooks" in name and isinstance(hooks, dict):
            kept[name] = [hook for hook in hooks.values() if getattr(hook, "__name__", "") != "output_capturing_hook"]
    return kept


def _compiled(function: Any) -> Any:
    is_wrapper = function.__globals__["__name__"].startswith("torch._dynamo")
    return vars(function).get("_torchdynamo_orig_callable") if is_wrapper else None


def _class_tested_by(function: Any) -> Any:
    torch = loaded("torch")
    return torch.Tensor if torch is not None and function is torch.is_tensor else None


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _default_dtype(torch: Any) -> str:
    return _name(torch.get_default_dtype()).replace("float32", "")


@contextmanager
def _with_default_dtype(torch: Any, name: str) -> Iterator[None]:
    """It belongs to the process, and so stays."""
    torch.set_default_dtype(getattr(torch, name))
    yield


def _autocasts(torch: Any) -> dict[str, str]:
    """The type that it casts to just now, by the kind of device."""
    if hasattr(torch, "get_autocast_dtype"):  # From torch 2.4.
        return {kind: _name(torch.get_autocast_dtype(kind)) for kind in _DEVICES if torch.is_autocast_enabled(kind)}
    found = {"cpu": _name(torch.get_autocast_cpu_dtype())} if torch.is_autocast_cpu_enabled() else {}
    return found | ({"cuda": _name(torch.get_autocast_gpu_dtype())} if torch.is_autocast_enabled() else {})


@contextmanager
def _with_autocasts(torch: Any, casts: dict[str, str]) -> Iterator[None]:
    with ExitStack() as modes:
        for device, name in casts.items():
            modes.enter_context(torch.autocast(device, getattr(torch, name)))
        yield


def _of_group(function: str) -> Any:
    groups = sys.modules.get(_GROUPS)
    return getattr(groups, function)() if groups is not None and groups.is_initialized() else None


def _worker() -> Any:
    info = getattr(sys.modules.get(_WORKERS), "_worker_info", None)
    return info and (info.id, info.num_workers)


def _seed_of_workers(iterator: Any, loader: Any = None, *_: Any) -> Callable[[], bool] | None:
    """A `DataLoader` draws a seed for its workers even if it has none. The test is that it drew nothing else."""
    if getattr(loader, "num_workers", None) != 0 or loader.generator is not None:
        return None
    torch = sys.modules["torch"]
    copy = torch.Generator().set_state(torch.default_generator.get_state())
    torch.empty((), dtype=torch.int64, device="cpu").random_(generator=copy)
    return lambda: bool(torch.equal(copy.get_state(), torch.default_generator.get_state()))


# From a generator's counter, past two more fields and 624 words, to an optional float and an optional double.
_TO_SPARES, _SPARES_BYTES = 12 + 4 * 624, 24


def _in_memory(torch: Any, shared: Any) -> tuple[Any, StateInMemory] | None:
    if not hasattr(shared, "_cdata"):
        return None

    def normal(dtype: Any) -> Callable[[Any], object]:
        return lambda each: torch.empty(1, dtype=dtype, device="cpu").normal_(generator=each)

    return shared, StateInMemory(
        make=torch.Generator,
        address=lambda each: each._cdata,
        draw=lambda each, count: torch.empty(count, dtype=torch.int32, device="cpu").random_(2, generator=each),
        start=8,  # At a second counter. Before it lies padding, which putting a state back may change.
        size=24,
        normals=(normal(torch.float32), normal(torch.float64)),
        spare_memory=lambda each, counter: range(counter + _TO_SPARES, counter + _TO_SPARES + _SPARES_BYTES),
    )


def _draws_on_gpus(torch: Any, value: Any) -> Any:
    """`torch.cuda` stands for the generators of all devices. They appear, unused, with the first use of a device."""
    if value is not torch.cuda:
        return None
    return [offset for generator in torch.cuda.default_generators if (offset := generator.get_offset())]


LIBRARY = Library(
    essences={
        ("torch", "ScriptFunction"): _scripted,
        ("torch", "ScriptModule"): _scripted_module,
        ("torch", "OptimizedModule"): lambda v: (v._orig_mod,),
    },
    scratch={
        ("torch", "Module"): ("_compiled_call_impl", "_flat_weight_refs", "_output_capturing_hooks_installed"),
        ("torch", "autocast"): ("prev", "prev_cache_enabled", "prev_fastdtype"),
        ("torch", "DataLoader"): ("_iterator",),
    },
    significant={("torch", "Module"): _of_module},
    models=(("torch", "Module"),),
    indexable=(("torch", "Tensor"),),
    joiners=(Joiner("torch.utils.data.dataset.ConcatDataset.__getitem__", "datasets", "cumulative_sizes"),),
    class_tested_by=_class_tested_by,
    original=_compiled,
    settings=(
        Setting("torch's default dtype", "torch", _default_dtype, _with_default_dtype),
        Setting("torch's autocast", "torch", _autocasts, _with_autocasts),
        Setting(
            "torch's precision of matrix products",
            "torch",
            lambda torch: torch.get_float32_matmul_precision().replace("highest", ""),
            names=frozenset({"matmul", "mm", "bmm", "einsum", "linear", "get_float32_matmul_precision"}),
        ),
        Setting(
            "torch's grad mode",
            "torch",
            lambda torch: not torch.is_grad_enabled(),
            lambda torch, _: torch.no_grad(),
            names=_NEED_GRADIENTS,
            is_scoped=True,
        ),
    ),
    hooks=(
        Hook(
            _GROUPS,
            "is_initialized",
            Meaning.ASKS,
            "whether torch.distributed is set up",
            lambda: bool(_of_group("is_initialized")),
        ),
        Hook(_GROUPS, "get_rank", Meaning.ASKS, "the rank in torch.distributed", lambda: _of_group("get_rank")),
        Hook(
            _GROUPS,
            "get_world_size",
            Meaning.ASKS,
            "the world size of torch.distributed",
            lambda: _of_group("get_world_size"),
        ),
        Hook(_WORKERS, "get_worker_info", Meaning.ASKS, "the DataLoader worker", _worker),
        Hook(
            "torch.utils.data.dataloader", "_BaseDataLoaderIter.__init__", Meaning.DRAWS_IDLY, "torch", _seed_of_workers
        ),
        Hook("torch._dynamo.convert_frame", "_compile", Meaning.IS_ITS_OWN_BUSINESS),
    ),
    randomness=(
        Randomness(
            name="torch",
            module="torch",
            shared=lambda torch: torch.default_generator,
            state_of=lambda torch, value: value.get_state().numpy() if isinstance(value, torch.Generator) else None,
            reseed=lambda torch: torch.seed(),
            in_memory=_in_memory,
        ),
        Randomness(
            name="a GPU",
            module="torch",
            shared=lambda torch: torch.cuda,
            state_of=_draws_on_gpus,
            reseed=lambda torch: None,  # `torch.seed` does them too.
            in_memory=lambda torch, shared: None,
        ),
    ),
    machinery=("torch._inductor", "torch._dynamo.convert_frame", "torch.utils.collect_env", "triton"),
)
