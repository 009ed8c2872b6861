"""What a model does besides computing: chance of its own, and memory from run to run."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import numpy as np
from torch import Tensor

from ppshap.obstacles import Obstacle
from ppshap.purity.calls import RANDOM, WatchedRun
from ppshap.purity.state import GENERATORS, Entry, State, is_opaque
from ppshap.tapes.memory import address

_CATCHES = "catches an error, and so may branch on a sampled value"
_REMEMBERS = "reads something that an earlier run has changed"


class Footprint:
    """Code repeats itself if it calls only what is repeatable, and leaves what it reads unchanged.

    Args:
        run: Runs ``model`` on the noise of that number. The last run is on noise 0.

    Attributes:
        chance: Why runs on the same noise may differ, if they may.
        obstacle: That, or why else one run may not stand for all, apart from `leftovers`.
        constants: The numbers and arrays that the code can read.
    """

    def __init__(self, model: object, run: Callable[[int], object]) -> None:
        # A first run may also import modules and fill caches, so its calls do not count.
        self._state = State(model, WatchedRun(partial(run, 1)).frames)
        before = self._state.entries()
        second = WatchedRun(partial(run, 0))
        after = self._state.entries()
        later = State(model, second.frames)
        self.chance = second.obstacle or _lasting_iterator(before, after, later)
        changed = _changes(before, after)
        if changed and not self.chance:
            run(0)
            self.chance = _blamed(_changes(after, self._state.entries()))
        memory = _blamed({i: x for i, x in changed.items() if not isinstance(x.value, Tensor)})
        line = later.catching
        self.obstacle = self.chance or memory or (line and Obstacle(_CATCHES, line))
        # A tensor that is made anew may differ in the next run, even if these two agree.
        self._leftovers = {
            i
            for i, (old, new) in enumerate(zip(before, after, strict=False))
            if isinstance(old.value, Tensor) and isinstance(new.value, Tensor)
            if i in changed or address(old.value) != address(new.value)
        }
        kinds = (float, np.floating, np.ndarray, Tensor)
        self.constants = [x.value for x in after if isinstance(x.value, kinds)]
        self.constants += self._state.literals

    def leftovers(self) -> list[tuple[Tensor, Obstacle]]:
        """Return the tensors that the last run left behind. They do no harm unless one is read."""
        entries = self._state.entries() if self._leftovers else []
        left = [x for i, x in enumerate(entries) if i in self._leftovers]
        return [(x, Obstacle(_REMEMBERS, line)) for x, _, line in left if isinstance(x, Tensor)]


def _changes(before: list[Entry], after: list[Entry]) -> dict[int, Entry]:
    pairs = enumerate(zip_longest(before, after, fillvalue=Entry(None, object(), None)))
    return {i: new if new.line else old for i, (old, new) in pairs if old.contents != new.contents}


def _blamed(changes: dict[int, Entry]) -> Obstacle | None:
    if not (entry := next(iter(changes.values()), None)):
        return None
    return Obstacle(RANDOM if isinstance(entry.value, GENERATORS) else _REMEMBERS, entry.line)


def _lasting_iterator(before: list[Entry], after: list[Entry], later: State) -> Obstacle | None:
    """Return an iterator that outlives one run and is within reach of the next, if there is one."""
    lasting = {id(x.value) for x in before if is_opaque(x.value)} & {id(x.value) for x in after}
    entries = later.entries() if lasting else []
    return _blamed({i: x for i, x in enumerate(entries) if id(x.value) in lasting})
