"""Whether a saved state fits an iterator's options and data. Each refusal shows both sides."""

from snapshot.errors import StateError, warn
from snapshot.iterator.dealing.epochs import Epochs
from snapshot.iterator.options import Options
from snapshot.iterator.state import EVERY_AXIS, LENGTHS, State
from snapshot.keys.key import ALGORITHM
from snapshot.provider.base import Provider
from snapshot.views.base import View
from snapshot.views.derived.streams import NamedPart
from snapshot.views.stored import StoredView, identity_of_key

_OTHER_DATA = "Restore it on the data that it came from, or start the epochs afresh."
_OTHER_VIEW = (
    "Make the view with the weights, seeds and lengths that it had, or start the epochs afresh. If a dataset under it "
    "has changed, `snapshot ls` shows its older versions: make the view from snapshot.load() of one. A run with "
    'shuffle="parts" can change its mix.'
)


def _mismatch(what: str, saved: object, present: object, remedy: str) -> StateError:
    return StateError(f"The state was saved with {what}: saved {saved}, here {present}. {remedy}")


def _other_option(name: str, saved: object, present: object) -> StateError:
    return _mismatch(
        "another order", f"{name}={saved!r}", f"{name}={present!r}", f"Pass {name}={saved!r} to iterate()."
    )


def other_prefix(saved: tuple[int, int], present: tuple[int, int]) -> StateError:
    """Each side is a count of elements and their digest."""
    first, second = (f"the first {count:,} elements have digest {digest:016x}" for count, digest in (saved, present))
    return _mismatch("other data", first, second, _OTHER_DATA)


def check_order(state: State, options: Options) -> None:
    for name in ("seed", "shuffle"):
        if getattr(state, name) != getattr(options, name):
            raise _other_option(name, getattr(state, name), getattr(options, name))
    if state.plan.removesuffix(EVERY_AXIS).partition(LENGTHS)[0] != options.plan_words and state.has_begun:
        saved, present = (words or "no bucket_by or max_tokens" for words in (state.plan, options.plan_words))
        raise _mismatch("another way of batching", saved, present, "Pass the saved options until this epoch is over.")


def check_lengths(state: State, epochs: Epochs) -> None:
    if state.plan != epochs.plan_words:
        remedy = "The function of with_transform gives other lengths now. Keep the old one until this epoch is over."
        raise _mismatch("another way of batching", state.plan, epochs.plan_words, remedy)


def check_parts(saved: list[NamedPart], present: list[NamedPart]) -> None:
    used = {part.name: part for part in saved if part.taken}
    names = {part.name for part in present}
    for part in present:
        if part.name not in used:
            for other in used.values():
                if other.name not in names and other.has_data_of(part):
                    warn(
                        f"The part {part.name!r} starts afresh, but it has the data of {other.name!r}, which has "
                        f"given {other.taken:,} elements. To go on from there, call it {other.name!r} again."
                    )
        elif not used[part.name].has_data_of(part):
            before, now = (
                f"{each.elements:,} elements with digest {each.digest:016x}" for each in (used[part.name], part)
            )
            remedy = (
                "`snapshot ls` shows its older versions: make the part from snapshot.load() of one, and add new data "
                "as another part. Or give it a new name, to start that part afresh."
            )
            raise _mismatch(f"other data in the part {part.name!r}", before, now, remedy)


def check_key(state: State, provider: Provider, view: View | None) -> None:
    """For a state from the first pass. Under mode="passthrough" there is no key.

    After `adopt` the key is another, and only the digest of the elements so far tells.
    """
    (algorithm, _, saved), present = state.key.partition(":"), provider.key(view)
    if algorithm == str(ALGORITHM) and saved and present and saved != present:
        from snapshot.provider.adoption.adopting import has_adopted

        if not has_adopted(provider):
            raise _mismatch("another pipeline", f"key {saved}", f"key {present}", _OTHER_DATA)


def check_prefix(view: View, count: int, digest: int) -> None:
    if count and ((present := view.digest_like(digest, count)) != digest or count > view.count):
        raise other_prefix((count, digest), (min(count, view.count), present))


def _check_keys(state: State, view: View, provider: Provider) -> None:
    """An edited input changes no key. After `adopt`, or under another key algorithm, only the length tells."""
    if state.elements != view.count:
        raise _mismatch("other data", f"{state.elements:,} elements", f"{view.count:,} elements", _OTHER_DATA)
    present = identity_of_key(view.key) if isinstance(view, StoredView) else view.identity
    if present == state.digest or state.key != f"{ALGORITHM}:" or provider.mode == "passthrough":
        return
    from snapshot.provider.adoption.adopting import has_adopted

    if not has_adopted(provider):
        remedy = _OTHER_DATA if provider.is_lazy else "It is from a dataset with lazy=True. Pass that here too."
        raise _mismatch("another pipeline", f"digest {state.digest:016x}", f"digest {present:016x}", remedy)


def _check_elements(state: State, view: View, provider: Provider) -> None:
    sides = (state.elements, state.digest), (view.count, view.digest_like(state.digest, view.count))
    if sides[0] != sides[1]:
        saved, present = (f"{count:,} elements with digest {digest:016x}" for count, digest in sides)
        raise _mismatch("other data", saved, present, _way_back(state, provider))


def _way_back(state: State, provider: Provider) -> str:
    path, is_view = provider.path_of(state.elements or 0, state.digest), provider.depth > 0
    if path is None:
        return _OTHER_VIEW if is_view else _OTHER_DATA
    step = "make the view from snapshot.load() of it" if is_view else "open it with snapshot.load()"
    return f"The stored version {path} has that data: {step}, or start the epochs afresh."


def check_data(state: State, options: Options, view: View, provider: Provider) -> None:
    """For a state from a finished snapshot."""
    if state.is_by_keys:
        _check_keys(state, view, provider)
    else:
        _check_elements(state, view, provider)
    sizes = state.buffer_bytes, options.buffer_bytes
    if state.shuffle is True and sizes[0] != sizes[1] and view.weight > min(sizes) and state.has_begun:
        raise _other_option("buffer_bytes", *sizes)
    if any(consumed > view.count for _, consumed in state.stages):
        raise StateError("The state is damaged: its position lies past the end of the data.")
