"""Runs the observers while any pass computes, and passes each report to the recorders that it concerns."""

import threading
from types import FrameType
from typing import Any

from snapshot._process import held
from snapshot.inputs.observers import WRITE, Observer
from snapshot.inputs.observers.arrow import ArrowObserver
from snapshot.inputs.observers.audit import AuditObserver
from snapshot.inputs.observers.environment import EnvironmentObserver
from snapshot.inputs.observers.existence import ExistenceObserver

_OBSERVERS: list[Observer] = [AuditObserver(), ArrowObserver(), ExistenceObserver(), EnvironmentObserver()]


class _Switchboard:
    def is_interested(self, frame: FrameType) -> bool:
        return any(recorder.crew.includes(frame) for recorder in held.recorders.copy())

    def touched(self, kind: int, name: str, frame: FrameType) -> None:
        for recorder in held.recorders.copy():
            if recorder.crew.includes(frame, kind == WRITE):
                recorder.note(kind, name, frame)

    def thread_started(self, target: object, frame: FrameType) -> None:
        if isinstance(target, threading.Thread):
            for recorder in held.recorders.copy():
                recorder.crew.note_birth(target, frame)


def connect(recorder: Any) -> None:
    with held.observing:
        held.recorders.append(recorder)
        if not held.observers:
            held.observers += _OBSERVERS
            for observer in held.observers:
                observer.start(_Switchboard())


def disconnect(recorder: Any) -> None:
    with held.observing:
        if recorder in held.recorders:
            held.recorders.remove(recorder)
        while held.observers and not held.recorders:
            held.observers.pop().stop()
