"""Lists the objects behind a URL, each with what tells its versions apart."""

import gc
import glob
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from xxhash import xxh3_128

from snapshot.storage import layout
from snapshot.storage.backends import forget_listings, modified
from snapshot.storage.base import redact
from snapshot.storage.remote import RemoteStore

WEB = ("http://", "https://")
_TAGS = ("ETag", "md5Hash", "etag", "blob_id")
_IN_WHOLE_SECONDS = ("modify", "Last-Modified")  # Two edits in one second would look alike.


class KnownUrls:
    """A URL is stored without its login and query, so those come from the pipeline. Several may then have one name."""

    def __init__(self, urls: Iterable[str]) -> None:
        """`urls` are gone through when the first is needed, since they may come from millions of rows."""
        self._unread = iter(urls)
        self._by_name: dict[str, set[str]] = {}

    def has_in_full(self, name: str) -> bool:
        """Whether it knows what was cut from a stored name."""
        return self.learn(name)[1] != [name]

    def learn(self, url: str) -> tuple[str, list[str]]:
        """Of a URL or a stored name: that name, and all that it stands for."""
        unread, self._unread = self._unread, iter(())
        for other in unread:
            self._by_name.setdefault(redact(other), set()).add(other)
        meant = self._by_name.setdefault(name := redact(url), set())
        if url != name:
            meant.add(url)
        return name, sorted(meant) or [name]


def listing_caches() -> list[Any]:
    """Of all fsspec clients, even those that fsspec keeps no list of. It goes through every object of the process."""
    from fsspec.dircache import DirCache

    return [found for found in gc.get_referrers(DirCache) if type(found) is DirCache]


def lines(urls: list[str], root: str | None, options: dict[str, Any], limit: int | None) -> Iterator[str]:
    """One for each object at, below or matching the URLs, but the snapshots in `root`, which the `options` are for.

    Raises `OverflowError` past `limit` of them.
    """
    for number, url in enumerate(urls):
        if root is None or "://" not in root:
            store, ours = RemoteStore(url, options), None
        elif _service(url) == _service(root):
            store, ours = RemoteStore(url, _respelled(options, root, url)), RemoteStore(root, options).full("")
        else:
            store, ours = RemoteStore(url, None), None
        yield from (f"#{number + 1} {line}" if number else line for line in _listing(store, ours, limit))


def spelled(url: str, name: str) -> str:
    """The URL of the object in one of `lines`. The matches of a pattern are named there from their bucket on."""
    scheme, _, rest = url.partition("://")
    if glob.has_magic(rest) and name.startswith(rest.partition("/")[0] + "/"):
        return f"{scheme}://{name}"
    return f"{url.rstrip('/')}/{name}".rstrip("/")


def _scheme(url: str) -> str:
    return url.partition("://")[0].rpartition("::")[2]


def _service(url: str) -> str:
    """One for all the names of a protocol, such as s3 and s3a."""
    from fsspec.registry import known_implementations

    return str(known_implementations.get(_scheme(url), {}).get("class", _scheme(url)))


def _respelled(options: dict[str, Any], root: str, url: str) -> dict[str, Any]:
    """A chain such as simplecache::s3:// takes the options of each link under that link's name."""
    chained = options if "::" in root else {_scheme(root): options}
    own: dict[str, Any] = chained.get(_scheme(root), {})
    if "::" not in url:
        return own
    return {name: value for name, value in chained.items() if name != _scheme(root)} | {_scheme(url): own}


def _listing(store: RemoteStore, root: str | None, limit: int | None) -> list[str]:
    backend, base, found = store.backend, store.full(""), {}
    below = None if root is None else root.rstrip("/") + "/"
    for client in list(type(backend.fs)._cache.values()):  # The pipeline's own must see what is seen here.
        forget_listings(client)
    try:
        pending = [store.info("")]
    except FileNotFoundError:
        pending = store.call("", partial(backend.glob, base), is_read=True) if glob.has_magic(base) else []
    while pending:
        info = pending.pop()
        name = info["name"]
        if below and name.startswith(below) and layout.is_own(name[len(below) :].split("/")):
            continue
        if info["type"] != "directory":
            tag = None if backend.fs.protocol == "memory" else _tag(info)  # Each process makes those files anew.
            tag = tag or xxh3_128(store.call("", partial(backend.read, name), is_read=True)).hexdigest()
            found[name] = f"{name.removeprefix(base).lstrip('/')}\t{info['size']} {tag}"
        else:
            entries = store.call("", partial(backend.ls, name), is_read=True)
            pending += [entry for entry in entries if entry["name"].rstrip("/") != name.rstrip("/")]
        if limit is not None and len(found) + len(pending) > limit:
            raise OverflowError(store.where())
    return list(found.values())


def _tag(info: dict[str, Any]) -> Any:
    """False where nothing but the content can tell."""
    tag = next(filter(None, map(info.get, _TAGS)), None)
    return tag or (info.keys().isdisjoint(_IN_WHOLE_SECONDS) and modified(info))
