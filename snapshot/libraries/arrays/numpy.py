"""NumPy."""

import gc
from typing import Any

from snapshot.libraries.interface import Library, Parts, Randomness, Setting, StateInMemory

_PRINTING = {"edgeitems": 3, "threshold": 1000, "floatmode": "maxprec", "precision": 8, "linewidth": 75}
_PRINTING |= {"nanstr": "nan", "infstr": "inf", "sign": "-"}


def _python_ufunc(ufunc: Any) -> Parts | None:
    """`numpy.frompyfunc` shows its function only to the garbage collector."""
    held = [item for item in gc.get_referents(ufunc) if type(item) is not dict]
    return (held, ufunc.nin, ufunc.nout) if ufunc.__name__.endswith("(vectorized)") else None


def _print_options(numpy: Any) -> dict[str, Any]:
    options = numpy.get_printoptions().items()
    return {name: value for name, value in options if value != _PRINTING.get(name) and value is not False}


def _raised_errors(numpy: Any) -> dict[str, str]:
    return {kind: action for kind, action in numpy.geterr().items() if action == "raise"}


def _state_of(random: Any, value: Any) -> Any:
    if isinstance(value, random.RandomState):
        return value.get_state(legacy=False)
    if isinstance(value, random.Generator | random.BitGenerator):
        bits = getattr(value, "bit_generator", value)
        return bits.state, getattr(bits.seed_seq, "state", None)
    return None


def _in_memory(random: Any, shared: Any) -> tuple[Any, StateInMemory] | None:
    core: Any = getattr(shared, "_bit_generator", None)
    if type(core) is not random.MT19937:
        return None
    return core, StateInMemory(
        make=lambda: random.RandomState(0),
        address=lambda each: each._bit_generator.ctypes.state_address,
        draw=lambda each, count: each._bit_generator.random_raw(count),
        start=-8,
        size=12,
        normals=(lambda each: each.standard_normal(),),
        spare_memory=lambda each, counter: range(id(each) + object.__basicsize__, id(each) + type(each).__basicsize__),
    )


LIBRARY = Library(
    essences={("numpy", "NpzFile"): lambda v: (v.zip, v.allow_pickle), ("numpy", "ufunc"): _python_ufunc},
    scratch={("numpy", "vectorize"): ("_ufunc", "__doc__", "_doc")},
    settings=(
        Setting(
            "NumPy's print options",
            "numpy",
            _print_options,
            lambda numpy, options: numpy.printoptions(**options),
            names=frozenset({"array2string", "array_repr", "array_str", "format_options", "_format_options"}),
        ),
        Setting("the errors that NumPy raises", "numpy", _raised_errors, lambda numpy, kinds: numpy.errstate(**kinds)),
    ),
    randomness=(
        Randomness(
            name="numpy.random",
            module="numpy.random",
            shared=lambda random: random.mtrand._rand,
            state_of=_state_of,
            reseed=lambda random: random.seed(),
            in_memory=_in_memory,
        ),
    ),
    machinery=("numpy.testing", "numpy.distutils"),
)
