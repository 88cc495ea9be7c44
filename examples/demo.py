"""Tokenizes the standard library's source, cold and then warm, each in a new process."""

import io
import json
import subprocess
import sys
import sysconfig
import tempfile
import time
import tokenize
import zlib
from hashlib import sha256
from pathlib import Path

import numpy as np

import snapshot

computed = []


def tokenize_file(path):
    computed.append(path)
    tokens = tokenize.tokenize(io.BytesIO(path.read_bytes()).readline)
    ids = [zlib.crc32(token.string.encode()) % 50_000 for token in tokens]
    return {"name": path.name, "ids": np.array(ids, np.int32)}


def one_pass(cache):
    library = Path(sysconfig.get_path("stdlib"))
    files = [path for folder in ("", "asyncio", "email", "xml/dom") for path in sorted((library / folder).glob("*.py"))]
    started, digest, tokens = time.perf_counter(), sha256(), 0
    for element in snapshot.SnapshotDataset(files, cache, preprocess=tokenize_file, ignore=["computed"]):
        digest.update(element["name"].encode() + element["ids"].tobytes())
        tokens += len(element["ids"])
    seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "computed": len(computed), "tokens": tokens, "digest": digest.hexdigest()}))


def main():
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (json.loads(subprocess.check_output([sys.executable, __file__, cache])) for _ in range(2))
        size = sum(path.stat().st_size for path in Path(cache).rglob("*") if path.is_file())
    for name, run in (("cold", cold), ("warm", warm)):
        print(f"{name}: {run['seconds']:6.3f} s, {run['computed']:3} files computed, sha256 {run['digest'][:16]}")
    print(f"{cold['tokens']:,} tokens in {size / 1e6:.1f} MB on disk")
    if warm["computed"] or warm["digest"] != cold["digest"]:
        sys.exit("The warm run did not replay the cold one.")
    print(
        f"The warm run computed nothing, gave equal elements, and was {cold['seconds'] / warm['seconds']:.0f}x faster."
    )


if __name__ == "__main__":
    one_pass(sys.argv[1]) if len(sys.argv) > 1 else main()
