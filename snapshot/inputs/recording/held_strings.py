"""Watches the files that a pipeline's strings name. A reader may have opened one before the pass, or open it unseen."""

from collections.abc import Callable

from snapshot.formats.inputs import TREE
from snapshot.inputs.files.findings import Findings
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.places import Locator
from snapshot.inputs.guessing.guesser import Guesser
from snapshot.inputs.items.ownership import Ownership
from snapshot.keys.walk.mentions import Mentions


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
            for item in self._finder.files(mentions):
                findings.named.setdefault(item.identity, item)
                if for_items:
                    findings.unassigned.setdefault(item.identity, item)

    def _stamp_guesses(self, guesser: Guesser, mentions: Mentions, for_items: bool) -> None:
        findings, folders = self._findings, list(self._finder.folders)
        for item, is_direct in guesser.mentioned(mentions):
            item = findings.named.setdefault(item.identity, item)
            if not is_direct and item.kind != TREE and item.identity not in findings.declared:
                findings.nearby.add(item.identity)
            if for_items:
                (findings.shared if is_direct else findings.unassigned).setdefault(item.identity, item)
        if not for_items:
            self._finder.folders = folders
