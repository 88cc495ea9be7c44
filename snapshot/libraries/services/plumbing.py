"""Packages of which only this is known: they connect, run, lock or report, and none of that changes an element."""

from snapshot.libraries.interface import Hook, Library, Meaning

_CLIENTS = ("urllib3", "requests", "httpx", "httpx2", "aiohttp", "botocore", "aiobotocore", "boto3")
_STORES = ("s3fs", "gcsfs", "adlfs")
_TOOLS = ("joblib", "loky", "platformdirs", "rich", "colorama", "click", "pytest", "_pytest", "filelock")

LIBRARY = Library(
    inert=(
        *(("rich", name) for name in ("Progress", "Console", "Status")),
        ("filelock", "BaseFileLock"),
        ("loguru", "Logger"),
        ("structlog", "BoundLoggerLazyProxy"),
        ("joblib", "Parallel"),
    ),
    hooks=(
        Hook("smart_open.smart_open_lib", "open", Meaning.GETS_URL),
        Hook("importlib_metadata", "entry_points", Meaning.LISTS_ENTRY_POINTS),
    ),
    scratch={("fsspec", "AbstractFileSystem"): ("_cache",)},  # Of each class: the objects that have been made.
    plumbing=(*_CLIENTS, *_STORES, *_TOOLS),
    loggers=("loguru", "structlog"),
    machinery=(
        *("cpuinfo", "threadpoolctl", "distro", "psutil"),
        *(
            f"{pool}.backend.{part}"
            for pool in ("loky", "joblib.externals.loky")
            for part in ("context", "resource_tracker")
        ),
    ),
    session_variables=("SSH", "XDG", "TMUX", "DBUS", "SLURM", "PYTEST"),
    finds_packages=("importlib_metadata", "pkg_resources"),
    file_systems=("fsspec", "smart_open"),
)
