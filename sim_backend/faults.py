"""Faults that a test or a user injects into the simulated bench."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from drivers import DeviceLostError


class Faults:
    """Twins and emulators ask `strikes(name)` at each moment where the named fault could happen.

    The twins know "lost-reading" (a dropped or incomplete frame), "stale-reading" (the one before, with no sign of
    it), "nan-reading", "misshapen-reading", "lost-trigger", "spurious-trigger" (an extra reading in a block), and
    "unplug-<kind>". Emulators add the faults of their own protocols.
    """

    def __init__(self, random: np.random.Generator) -> None:
        self.rates: dict[str, float] = {}
        """The chance that a fault strikes at each opportunity."""
        self.struck: Counter[str] = Counter()
        self.unplugged: set[str] = set()
        """The kinds of instrument that do not answer."""
        self._random = random
        self.opportunities: Counter[str] = Counter()
        self._planned: defaultdict[str, set[int]] = defaultdict(set)
        self._exposure_count = 0
        self._actions: defaultdict[int, list[Callable[[], object]]] = defaultdict(list)

    def inject(self, name: str, *, after: int = 0, times: int = 1) -> None:
        """Let `after` opportunities pass from now, then strike at the next `times`."""
        first = self.opportunities[name] + after
        self._planned[name].update(range(first, first + times))

    def schedule_action(self, action: Callable[[], object], *, after: int) -> None:
        """Call `action` once `after` more exposures of any sensor have passed, even inside a triggered block."""
        self._actions[self._exposure_count + after].append(action)

    def begin_exposure(self) -> None:
        """Run the actions that are due before this exposure."""
        for action in self._actions.pop(self._exposure_count, []):
            action()
        self._exposure_count += 1

    def strikes(self, name: str) -> bool:
        is_planned = self.opportunities[name] in self._planned[name]
        self.opportunities[name] += 1
        strikes = is_planned or (name in self.rates and self._random.random() < self.rates[name])
        self.struck[name] += strikes
        return strikes

    def is_unplugged(self, kind: str) -> bool:
        """Once "unplug-<kind>" has struck, the instrument stays in `unplugged` until it is taken out."""
        if self.strikes(f"unplug-{kind}"):
            self.unplugged.add(kind)
        return kind in self.unplugged

    def require_plugged(self, kind: str) -> None:
        if self.is_unplugged(kind):
            raise DeviceLostError(f"The simulated {kind} does not answer: it is unplugged. Plug it back in.")
