"""Lists the objects behind a URL, each with what tells its versions apart."""

import glob

from xxhash import xxh3_128

from snapshot.storage.remote import RemoteStore, modified


def listing(store: RemoteStore, root: str | None, limit: int | None) -> list[str]:
    """A line for each object at, below or matching the store's URL, but those of `root`.

    Raises `OverflowError` past `limit` of them.
    """
    base, found = store.full(""), {}
    try:
        pending = [store.info("")]
    except FileNotFoundError:
        magic = glob.has_magic(base)
        pending = list(store.call("", lambda: store.fs.glob(base, detail=True)).values()) if magic else []
    while pending:
        info = pending.pop()
        name = info["name"]
        if info["type"] != "directory":
            tag = info.get("ETag") or info.get("md5Hash") or info.get("etag") or modified(info)
            if not tag:  # Nothing but the content can tell.
                tag = xxh3_128(store.call("", lambda: store.fs.cat_file(name))).hexdigest()  # noqa: B023
            found[name] = f"{name.removeprefix(base).lstrip('/')}\t{info['size']} {tag}"
        elif not (root and "://" in root and name.strip("/") == root.partition("://")[2].strip("/")):
            store.fs.invalidate_cache(name)
            entries = store.call("", lambda: store.fs.ls(name, detail=True))  # noqa: B023
            pending += [entry for entry in entries if entry["name"].rstrip("/") != name.rstrip("/")]
        if limit is not None and len(found) + len(pending) > limit:
            raise OverflowError(store.where())
    return list(found.values())
