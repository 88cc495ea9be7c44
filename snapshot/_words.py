"""Phrases for messages."""


def counted(count: int, noun: str) -> str:
    """Such as "1 element" and "2,000 elements"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
