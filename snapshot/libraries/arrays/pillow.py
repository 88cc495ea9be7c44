"""Pillow."""

import io
from typing import Any

from snapshot.formats.values.libraries import has_frames
from snapshot.formats.values.limits import Refusal
from snapshot.libraries.interface import Library, Parts


def _other_frames(image: Any) -> Parts:
    """What stands for the frames that an image may have beside its current one: its file, or its buffer's bytes."""
    if image.format != "GIF" and not has_frames(image):
        return ()
    stream = vars(image).get("_fp")
    if isinstance(stream, io.BytesIO) and not stream.closed:
        return (stream.getvalue(),)
    if not image.filename and has_frames(image):
        raise Refusal("it has several frames, and no file; pass its bytes or a .copy()")
    return (image.filename,)


LIBRARY = Library(extras={("PIL", "ImageFile"): _other_frames})
