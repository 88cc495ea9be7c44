"""soundfile."""

from typing import Any

from snapshot.libraries.interface import Library, Parts
from snapshot.libraries.python import on_disk


def _sound(sound: Any) -> Parts | None:
    if sound.closed or not sound.seekable():
        return None
    return on_disk(sound.name, sound.mode, sound.tell(), sound.samplerate, sound.channels, sound.subtype, sound.endian)


LIBRARY = Library(essences={("soundfile", "SoundFile"): _sound}, reads_in_c={"soundfile": ()})
