"""Whether a saved state fits an iterator's options and data. Each refusal shows both sides."""

from snapshot.errors import StateError
from snapshot.formats.digest import is_old
from snapshot.iterator.options import Options
from snapshot.iterator.state import State
from snapshot.keys.key import ALGORITHM
from snapshot.views.base import View

_OTHER_DATA = "Restore it on the data that it came from, or start the epochs afresh."


def _mismatch(what: str, saved: object, present: object, remedy: str) -> StateError:
    return StateError(f"The state was saved with another {what}: saved {saved}, here {present}. {remedy}")


def _other_option(name: str, saved: object, present: object) -> StateError:
    return _mismatch("order", f"{name}={saved}", f"{name}={present}", f"Pass {name}={saved} to iterate().")


def other_prefix(saved: tuple[int, int], present: tuple[int, int]) -> StateError:
    """Each side is a count of elements and their digest."""
    first, second = (f"the first {count:,} elements have digest {digest:016x}" for count, digest in (saved, present))
    return _mismatch("data", first, second, _OTHER_DATA)


def check_order(state: State, options: Options) -> None:
    for name in ("seed", "shuffle"):
        if getattr(state, name) != getattr(options, name):
            raise _other_option(name, getattr(state, name), getattr(options, name))


def check_key(state: State, present: str) -> None:
    """For a state from the first pass. Under mode="passthrough" there is no key."""
    algorithm, _, saved = state.key.partition(":")
    if algorithm == str(ALGORITHM) and saved and present and saved != present:
        raise _mismatch("pipeline", f"key {saved}", f"key {present}", _OTHER_DATA)


def check_prefix(view: View, count: int, digest: int) -> None:
    if count and ((present := view.digest_of_first(count, is_old(digest))) != digest or count > view.count):
        raise other_prefix((count, digest), (min(count, view.count), present))


def check_data(state: State, options: Options, view: View) -> None:
    """For a state from a finished snapshot."""
    sides = (state.elements, state.digest), (view.count, view.digest_of_first(view.count, is_old(state.digest)))
    if sides[0] != sides[1]:
        saved, present = (f"{count:,} elements with digest {digest:016x}" for count, digest in sides)
        raise _mismatch("data", saved, present, _OTHER_DATA)
    sizes = state.buffer_bytes, options.buffer_bytes
    has_begun = state.drifts or any(consumed for _, consumed in state.stages)
    if state.shuffle and sizes[0] != sizes[1] and view.weight > min(sizes) and has_begun:
        raise _other_option("buffer_bytes", *sizes)
    if any(consumed > view.count for _, consumed in state.stages):
        raise StateError("The state is damaged: its position lies past the end of the data.")
