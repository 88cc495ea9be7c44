"""The one owner of a loader's position. The loader, its samplers and the trainers move it only by these methods."""

import copy
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from snapshot._checks import whole_number
from snapshot.errors import UsageError, warn
from snapshot.integrations.torch.ranks import Ranks, Share
from snapshot.iterator.options import Options
from snapshot.iterator.reading import Reading
from snapshot.iterator.state import State
from snapshot.provider.base import Provider


class Phase(Enum):
    WAITING = auto()  # At the start of an epoch that came in its turn.
    CHOSEN = auto()  # At the start of one that the user asked for.
    LOADED = auto()  # At the position of a saved state, from which nothing has been read yet.
    RUNNING = auto()


def ended_early() -> UsageError:
    return UsageError("This epoch was ended by a later iter(), set_epoch() or load_state_dict() on its loader.")


class EpochState:
    def __init__(self, provider: Provider, options: dict[str, Any]) -> None:
        self.provider = provider
        self.ranks = Ranks(options.get("rank"), options.get("world_size"))
        self._use(Reading(provider, Options(**options | self.ranks.share()._asdict()), runs_on=False))
        self.phase = Phase.WAITING
        self.is_ahead = False  # Whether a rebuilt loader has moved it, which reads ahead of the loop.
        self._moves = 0  # A run is known by this count, so any other move ends it.
        self._before_run: tuple[Reading, Phase] | None = None

    def _use(self, reading: Reading) -> None:
        self.reading, reading.consumed_digest = reading, reading.first_pass.digest

    def _enter(self, phase: Phase) -> None:
        self.phase, self._before_run = phase, None
        self._moves += 1

    @property
    def epoch(self) -> int:
        return self.reading.position.epoch

    def choose(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        is_within = self.phase is Phase.LOADED and not self.reading.position.is_epoch_untouched
        if is_within and epoch < self.epoch and not self.reading.options.is_by_parts:
            warn(
                f"set_epoch({epoch}) gives up the position that was loaded, within epoch {self.epoch}, so elements "
                "will come again. Start the loop at loader.epoch."
            )
        self.go_to(epoch)
        if self.phase is Phase.WAITING:
            self._enter(Phase.CHOSEN)

    def go_to(self, epoch: int) -> None:
        """To the start of the epoch, unless it stands unread in that one."""
        if epoch != self.epoch and self.phase is Phase.LOADED and self.reading.options.is_by_parts:
            self.reading.begin_epoch_here(epoch)  # Under other weights, a trainer counts other epochs.
        elif epoch != self.epoch or self.phase is Phase.RUNNING:
            self.reading.go_to_epoch(epoch)
            self._use(self.reading)
            self._enter(Phase.WAITING)
        self.is_ahead = False

    def load(self, state: Mapping[str, Any]) -> None:
        self.reading.load(State.from_json(state))
        self._use(self.reading)
        self._enter(Phase.LOADED)
        self.is_ahead = False

    def give_up(self) -> None:
        """Of an epoch that is running, the rest is left unread."""
        if self.phase is Phase.RUNNING:
            self.reading.next_epoch()
            self._use(self.reading)
            self._enter(Phase.WAITING)

    def begin(self, share: Share, *, reads_ahead: bool) -> int | None:
        """Starts a run through the rest of the epoch, and returns its number. None after the last epoch."""
        self.give_up()
        options = self.reading.options
        if share != (options.rank, options.world_size):
            self._use(self.reading.for_rank(*share))
        if options.epochs is not None and self.epoch >= options.epochs:
            return None
        before = copy.copy(self.reading), self.phase
        before[0].position = copy.copy(self.reading.position)
        self._enter(Phase.RUNNING)
        self.is_ahead, self._before_run = reads_ahead, before if reads_ahead else None
        return self._moves

    def is_running(self, run: int) -> bool:
        return run == self._moves

    def _check(self, run: int) -> None:
        if not self.is_running(run):
            raise ended_early()

    def advance(self, run: int, consumed: int, digest: int = 0) -> None:
        """`digest` is of what has been consumed, during a first pass."""
        self._check(run)
        self.reading.position.consumed, self.reading.consumed_digest = consumed, digest

    def finish(self, run: int) -> None:
        self._check(run)
        before = self._before_run
        self.give_up()
        self._before_run = before

    def take_back(self) -> None:
        """Undoes the last run of a rebuilt loader, whose batches no loop will get."""
        if self._before_run is not None:
            self.reading, phase = self._before_run
            self._enter(phase)

    def is_at_end_of_epoch(self) -> bool:
        return not self.reading.position.is_epoch_untouched and self.reading.is_at_end_of_epoch()


class TrainerCount:
    """A trainer's own count of epochs, which it passes to `set_epoch`.

    Some count from 0 in every process, whatever was loaded. So the epoch may lead the count, by a constant.
    """

    def __init__(self, state: EpochState) -> None:
        self._state, self._last, self._lead = state, -1, 0

    def follow(self, count: int) -> None:
        """For a number that is known to be a count."""
        state = self._state
        if state.phase in (Phase.CHOSEN, Phase.LOADED):
            self._lead = state.epoch - count
        self._last = count
        state.go_to(max(count + self._lead, 0))

    def follow_or_choose(self, number: int) -> None:
        """For one that may also be an epoch that the caller wants. A count starts at 0, and goes up by one."""
        state, number = self._state, whole_number("epoch", number, 0)
        is_loaded = state.phase is Phase.LOADED
        is_repeated = number == self._last and state.phase is Phase.WAITING
        is_count = number in (0, self._last + 1) or is_repeated or (is_loaded and number < state.epoch)
        if not is_count or (is_loaded and number == state.epoch + 1 and state.is_at_end_of_epoch()):
            state.choose(number)
            return
        if number == 0:
            self._lead = 0
        self.follow(number)


class PreparedCount(TrainerCount):
    """That of a loader from Accelerate. It is apart from other counts, since its users call `set_epoch` too."""

    def __init__(self, state: EpochState) -> None:
        super().__init__(state)
        self.start_at(0)

    def start_at(self, epoch: int) -> None:
        """The user has set it."""
        self._last = self.expected = epoch
        self._lead = 0

    def may_be(self, number: int) -> bool:
        """Any other number is the user's. A loop that is left early does not count its epoch."""
        return number in (self._last, self.expected)

    def follow(self, count: int) -> None:
        super().follow(count)
        self.expected = count

    def end_epoch(self, is_counted: bool) -> None:
        if is_counted:
            self.expected += 1
        else:
            self._lead += 1
