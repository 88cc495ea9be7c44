"""Follows what a pipeline's functions import as they run, once the program itself has loaded it.

A key imports nothing, and must not depend on what is loaded, so none of this is in it. `inputs/code/imports.py`
makes inputs of these digests.
"""

import os
import sys

from snapshot._process import learned
from snapshot.keys.bytecode.uses import ATTRIBUTE, Use
from snapshot.keys.origins import definitions, lazy, locating, packages
from snapshot.keys.walk.base import Scope
from snapshot.keys.walk.digests import digest_of
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.reach import Deferred, Followed, Reach
from snapshot.keys.walk.walker import LenientWalker, Walker

DIGEST_BYTES = 8


def is_loaded(module: str) -> bool:
    return sys.modules.get(module) is not None and not lazy.is_unloaded(sys.modules[module])


def is_being_imported(module: str) -> bool:
    return getattr(packages.members_of(module).get("__spec__"), "_initializing", False)


def target(deferred: Deferred) -> tuple[str, Use]:
    """The innermost module on its way, loaded or not, and the use of that."""
    module, chain = deferred.module, deferred.use.chain
    while chain and chain[0].kind == ATTRIBUTE and _has_submodule(module, chain[0].name):
        module, chain = f"{module}.{chain[0].name}", chain[1:]
    return module, Use(chain, deferred.use.line)


def _has_submodule(package: str, name: str) -> bool:
    members = packages.members_of(package)
    if name in members:
        return members[name] is sys.modules.get(f"{package}.{name}", ())
    is_plain = not is_loaded(package) or ("__path__" in members and "__getattr__" not in members)
    return is_plain and locating.spec_of(f"{package}.{name}") is not None


def awaited(reach: Reach) -> set[str]:
    """The modules that its code would import, and that are not loaded."""
    return {target(deferred)[0] for deferred in list(reach.waiting.values())}


def importable(walker: Walker) -> list[str]:
    """Those, and the ones whose names it may compute from its strings."""
    texts = [text for text, role in walker.mentions.roles.copy().items() if role > Role.DATA]
    return [*awaited(walker.reach), *(start + text for start in walker.reach.starts_of_modules for text in texts)]


def follow_loaded(walker: Walker, takes_unfinished: bool) -> None:
    """Adds what they reach to all that `walker` has met. A module that is being imported may have to wait."""
    waiting = walker.reach.waiting
    keys = list(waiting)
    for key in keys:
        if (deferred := waiting.get(key)) is None:
            continue
        module, use = target(deferred)
        is_ready = is_loaded(module) and (takes_unfinished or not is_being_imported(module))
        if is_ready and waiting.pop(key, None) is not None:  # Another thread may be doing the same.
            keys += _follow(walker, module, use, deferred)


def _follow(walker: Walker, module: str, use: Use, deferred: Deferred) -> list[object]:
    """Returns the keys of the imports that wait in the code which it led to."""
    user = str(deferred.namespace.get("__name__")).replace("__mp_main__", "__main__")
    label = f"the module `{module}` (use {digest_of(user, repr(use.chain)).hex()[:8]})"
    if label in walker.reach.imported:
        return []
    # What an observed import made is known by what that read, even if it cannot be hashed.
    is_lenient = deferred.is_lenient or (os.getcwd(), module) in learned.imports
    inner = LenientWalker(walker.ignored) if is_lenient else Walker(walker.ignored)
    if is_being_imported(module):
        walker.reach.unfinished.add(label)
    inner.module_used(module, use, Scope(deferred.namespace))
    digest = inner.finish()[:DIGEST_BYTES]
    inner.reach.waiting = {key: nested._replace(parent=label) for key, nested in inner.reach.waiting.items()}
    walker.absorb(inner)
    walker.reach.imported[label] = digest
    if "__getattr__" in packages.members_of(module):
        walker.reach.growing.add(label)
    walker.followed.append(Followed(label, module, digest, deferred.parent))
    return list(inner.reach.waiting)


def whole_module(module: str, ignored: Ignored) -> bytes:
    """A digest of all that it holds. Its submodules come as they are imported, so not those."""
    walker, members = LenientWalker(ignored), packages.members_of(module)
    for name in [] if definitions.is_compiled(members) else definitions.member_names(members):
        if members[name] is not sys.modules.get(f"{module}.{name}", ()):
            walker.member(members, name)
    return walker.finish()[:DIGEST_BYTES]
