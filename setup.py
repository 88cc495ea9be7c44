"""Builds the observer of C libraries where it can. Everything else about the package is in pyproject.toml."""

import glob
import platform
import sys

from setuptools import Extension, setup

is_covered = sys.platform == "linux" and platform.machine() == "x86_64"
parts = sorted(glob.glob("snapshot/c/*.h"))
observer = Extension("snapshot._libc", ["snapshot/_libc.c"], depends=parts, libraries=["dl", "pthread"], optional=True)
setup(ext_modules=[observer] if is_covered else [])
