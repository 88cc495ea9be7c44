"""Watches the files that a pipeline's strings name. A reader may have opened one before the pass, or open it unseen."""

import os
from collections.abc import Callable
from typing import Any

from snapshot.formats.inputs import TREE, UNTRUSTED, Input
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.memory import handles
from snapshot.inputs.files.findings import Findings
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.places import Locator
from snapshot.inputs.guessing.guesser import Guesser
from snapshot.inputs.items.ownership import Ownership
from snapshot.keys.walk.mentions import Mentions, Role


class HeldStrings:
    def __init__(
        self,
        findings: Findings,
        finder: Finder,
        places: Locator,
        ownership: Ownership,
        on_too_many: Callable[[str], None],
    ) -> None:
        self._findings, self._finder, self._places = findings, finder, places
        self._ownership, self._on_too_many = ownership, on_too_many
        self.mentions: list[tuple[Mentions, bool]] = []  # Each with whether it is of `preprocess`.

    def include(self, mentions: Mentions, for_items: bool) -> None:
        self.mentions.append((mentions, for_items))

    def include_handles(self, ignored: list[Any], for_items: bool) -> None:
        """The files that those objects hold open, and which holds which."""
        findings, mentions = self._findings, Mentions()
        for label, paths in handles.files_of(ignored, for_items).items():
            for path in filter(self._places.locate, paths):
                mentions.add(path, Role.VALUE, is_path=True)
                item = handles.as_input(label, path)
                findings.seen[item.identity] = item
                if for_items:
                    findings.shared[item.identity] = item
        self.include(mentions, for_items)

    def begin_guessing(self) -> None:
        """From now on something reads unseen, so all that a string names is watched."""
        if self._ownership.guesser is None:
            self._ownership.guesser = Guesser(self._finder, self._places, self._on_too_many)

    def guess(self) -> None:
        """The same, for the strings so far too."""
        if self._ownership.guesser is None:
            self.begin_guessing()
            self.stamp()

    def stamp(self) -> None:
        findings, guesser = self._findings, self._ownership.guesser
        for mentions, for_items in self.mentions:
            if guesser is not None:
                self._stamp_guesses(guesser, mentions, for_items)
                continue
            for item in self._with_replaced_marked(list(self._finder.files(mentions))):
                findings.named.setdefault(item.identity, item)
                if for_items and item.path.endswith(stamps.LOGS):  # Only a connection's first query opens it.
                    findings.shared.setdefault(item.identity, item)
                elif for_items:
                    findings.unassigned.setdefault(item.identity, item)

    def _with_replaced_marked(self, files: list[Input]) -> list[Input]:
        """A handle goes on reading a file that another has replaced, so what is there now says nothing of it."""
        if not files or not (replaced := handles.replaced_files()):
            return files
        absolute = self._places.inspector.absolute
        return [
            item._replace(size=UNTRUSTED) if os.path.realpath(absolute(item.path)) in replaced else item
            for item in files
        ]

    def _stamp_guesses(self, guesser: Guesser, mentions: Mentions, for_items: bool) -> None:
        findings, folders = self._findings, list(self._finder.folders)
        guesses = list(guesser.mentioned(mentions))
        items = self._with_replaced_marked([item for item, _ in guesses])
        for item, (_, is_direct) in zip(items, guesses, strict=True):
            item = findings.named.setdefault(item.identity, item)
            if not is_direct and item.kind != TREE and item.identity not in findings.declared:
                findings.nearby.add(item.identity)
            if for_items:
                (findings.shared if is_direct else findings.unassigned).setdefault(item.identity, item)
        if not for_items:
            self._finder.folders = folders
