"""Sizes and durations, as people type them and as they read them."""

import argparse
import re
from decimal import Decimal

_SIZES = {"": 1} | {p + i: (1024 if i else 1000) ** n for n, p in enumerate("kmgtp", 1) for i in ("", "i")}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800, "mo": 2592000, "y": 31536000}
_WORDS = {
    "sec": "s",
    "second": "s",
    "min": "m",
    "minute": "m",
    "hr": "h",
    "hour": "h",
    "day": "d",
    "wk": "w",
    "week": "w",
}
_WORDS |= {"month": "mo", "yr": "y", "year": "y"}
_NUMBER = r"(\d+\.?\d*|\.\d+)"


def size(text: str) -> int:
    plain = re.sub(r"(?<=\d)[,_](?=\d{3}\b|\d{3}\D)", "", text.strip().lower())
    if (match := re.fullmatch(rf"{_NUMBER}\s*([kmgtp]i?)?(?:b|bytes?)?", plain)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size. Write one like 50GB, 1.5 TiB or 800M")
    return int(Decimal(match[1]) * _SIZES[match[2] or ""])


def duration(text: str) -> float:
    term, plain = rf"{_NUMBER}\s*([a-z]+)[\s,]*", text.strip().lower()
    units = [(float(n), _WORDS.get(unit.removesuffix("s"), unit)) for n, unit in re.findall(term, plain)]
    if plain != "0" and (not units or re.sub(term, "", plain) or any(unit not in _SECONDS for _, unit in units)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration. Write one like 30d, 2 weeks or 1h30m")
    return sum(number * _SECONDS[unit] for number, unit in units)


def count(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def show_size(size: float) -> str:
    power = next((n for n in range(5) if size < 999.5 * 1000**n), 5)
    size /= 1000**power
    return f"{size:.{1 if power and size < 99.95 else 0}f} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def show_age(seconds: float) -> str:
    unit = next((unit for unit in "ydhm" if seconds >= _SECONDS[unit] * (1 if unit == "m" else 2)), "s")
    return f"{max(int(seconds // _SECONDS[unit]), 0)}{unit}"
