"""One function's part in a session: it makes only new runs, and is checked for chance."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ppshap.costly import habits
from ppshap.costly.folder import Finished
from ppshap.costly.habits import Habits
from ppshap.costly.identity import Identity
from ppshap.costly.job import USE_RNG, Errand, Job, Outcome, definition, name_of
from ppshap.costly.ledger import Key, Ledger, keys_of
from ppshap.costly.session import Session
from ppshap.errors import RandomnessWarning, warn
from ppshap.obstacles import Line
from ppshap.programs.isolation import isolated
from ppshap.tapes.precision import working_precision

_CALLS_CHECKED = 3
_LARGEST_BATCH = 4096  # runs in one call of a vectorized function


@dataclass
class History:
    """What outlives the wrappers of a function.

    Attributes:
        rescued: The runs of a call that did not finish.
    """

    identity: Identity
    rescued: Ledger | None = None


class Account:
    """A function's ledger, as one session draws on it.

    Attributes:
        asked: The runs that the session has paid for.
    """

    def __init__(
        self,
        session: Session,
        function: Callable[..., Any],
        history: History,
        kept: Ledger | None,
        cache: Path | None,
        digest_with: str,
    ) -> None:
        self._session, self._function, self._history = session, function, history
        self._name = name_of(function)
        digest = history.identity.before_runs(function) + digest_with
        fitting = (
            x for x in (history.rescued, kept) if x and (x.digest, x.cache) == (digest, cache)
        )
        self.ledger = next(fitting, None) or Ledger(self._name, digest, cache)
        self.ledger.load()
        self.asked: set[Key] = set()
        self._is_vetted = self._has_drawn = False
        self._calls = 0
        session.cleanup.push(self._close)

    def _close(self, kind: object, error: BaseException | None, at: object) -> None:
        self._history.rescued = self.ledger if error or self._session.failure else None
        self.ledger.save()
        self._note_changes()
        if self._has_drawn and (known := self.ledger.habits) and not known.is_unruly:
            problem = "was taken for deterministic, but later drew from a generator of its own"
            warn(f"{self._about(problem, definition(self._function))} {USE_RNG}", RandomnessWarning)

    def _note_changes(self) -> None:
        self._has_drawn |= self._history.identity.after_runs(self._function)

    def check_call(self) -> None:
        """Raise if the model hands the function a value by some way other than its arguments."""
        self._calls += 1
        if 1 < self._calls <= _CALLS_CHECKED:
            for path in self._history.identity.set_by_others(self._function):
                problem = f"reads {path.partition('/')[2]}, which the model changes from run to run"
                about = self._about(problem, definition(self._function))
                raise ValueError(f"{about} Pass it as an argument, by which runs are told apart.")

    def results(self, job: Job, inputs: np.ndarray) -> np.ndarray:
        """Return the function's results, ``(runs, numbers)``."""
        keys = keys_of(job.arguments.digest, inputs)
        new = {key: i for i, key in enumerate(keys) if key not in self.asked}
        self._session.spend(len(new))
        self.asked.update(new)
        if missing := [i for key, i in new.items() if key not in self.ledger.results]:
            with isolated(0), working_precision(job.dtype):  # which worker threads share
                self._run(job, inputs[missing])
        return self.ledger.get(keys)

    def _run(self, job: Job, inputs: np.ndarray) -> None:
        # The runs of a batch could not each have their own seed.
        is_batched = job.vectorized and not (job.takes_rng or job.seeds_globals)
        least = max(self._session.workers, -(-len(inputs) // _LARGEST_BATCH))
        batches = np.array_split(inputs, min(least, len(inputs))) if is_batched else inputs[:, None]
        try:
            if failed := self._attempt(job, list(batches)):
                raise job.failure(self._narrowed(job, failed))
        except Exception as error:
            self._session.failure = error
            raise
        if self._calls < _CALLS_CHECKED:
            self._note_changes()

    def _attempt(self, job: Job, batches: list[np.ndarray]) -> Outcome | None:
        """Keep the runs that finish, and return the first that fails."""
        failed: list[Outcome] = []
        is_shared = len(batches) > 1 and self._session.workers > 1
        expected = self._history.identity.values() if is_shared else {}
        errand = Errand(job, self.ledger.digest, expected)
        for outcome in self._session.outcomes(errand, batches, lambda: not failed):
            if failure := self._keep(job.arguments.digest, outcome):
                failed.append(failure)
        return next(iter(failed), None)

    def _keep(self, call: str, outcome: Outcome) -> Outcome | None:
        inputs, layout, results = outcome[:3]
        if layout is None:
            return outcome
        if layout != (usual := self.ledger.layouts.get(call, layout)):
            return Outcome(
                inputs[:1], problem=f"returned {layout}, but before that {usual}", remedy=""
            )
        if (finite := np.isfinite(results).all(1)).any():
            self.ledger.add(Finished(call, layout, inputs[finite], results[finite]))
        if finite.all():
            return None
        what = "NaN" if np.isnan(results[~finite][0]).any() else "infinity"
        return Outcome(inputs[~finite][:1], problem=f"returned {what}")

    def _narrowed(self, job: Job, failed: Outcome) -> Outcome:
        """Halve a batch that raised until one run is left to blame, if there are runs to spare."""
        while failed.cause and 1 < len(failed.inputs) <= self._session.left:
            self._session.spend(len(failed.inputs))
            halves = (self._attempt(job, [half]) for half in np.array_split(failed.inputs, 2))
            if not (found := next(filter(None, halves), None)):
                break
            failed = found
        return failed

    def vet(self, job: Job, first: np.ndarray) -> Habits:
        """Return the function's habits. If they are not known, find out on its ``first`` inputs."""
        if not self._is_vetted:
            if self.ledger.habits:
                self._session.spend(self.ledger.habits.trials)
            else:
                self.ledger.note(self._habits(job, first))
            assert self.ledger.habits
            if self.ledger.habits.complaint:
                warn(self.ledger.habits.complaint, RandomnessWarning)
            self._is_vetted = True
        assert self.ledger.habits
        return self.ledger.habits

    def _habits(self, job: Job, x: np.ndarray) -> Habits:
        before = self._session.spent
        y, seen = self._watched(job, x)
        fixed = {seed: line for seed, line in seen.seeds.items() if seed not in x[0, :-1].tolist()}
        if fixed and job.takes_rng:  # it may have drawn those from rng
            again = self._watched(job, np.append(x[:, :-1], x[:, -1:] / 2, 1))[1]
            fixed = {seed: line for seed, line in fixed.items() if seed in again.seeds}
        complaint, line = "", seen.entropy or definition(self._function)
        if seen.entropy or self._has_drawn or (seen.drew and not seen.seeds):
            complaint = "draws random numbers that do not come from rng"
        elif self._history.identity.may_draw and not (job.takes_rng or seen.seeds):
            complaint = "has code that draws random numbers, if only in some runs"
        elif self._is_unsteady(job, x, y, seen.goes_outside):
            complaint = "gave two results for what were all but the same inputs"
        if is_unruly := bool(complaint):
            complaint = self._about(f"{complaint}, so it is taken for random", line)
            complaint += " The answer is right, but may take many more runs. " + USE_RNG
        elif fixed:
            seed, line = next(iter(fixed.items()))
            complaint = self._about(f"reseeds itself with {seed}", line)
            complaint += (
                " Every run then has the same luck, which is explained as if it were certain and "
                f"is left out of the error bars. {USE_RNG}"
            )
        # Its first run is wanted anyway, unless it now turns out to need a seed.
        is_wanted = job.takes_rng or not is_unruly
        trials = self._session.spent - before - is_wanted
        return Habits(is_unruly, bool(seen.seeds) or seen.drew, complaint, trials)

    def _watched(self, job: Job, x: np.ndarray) -> tuple[np.ndarray, habits.Sightings]:
        self._session.spend(1)
        self.asked.update(keys := keys_of(job.arguments.digest, x))
        with isolated(0), habits.watching() as seen:
            self._run(job, x)
        return self.ledger.get(keys), seen

    def _is_unsteady(self, job: Job, x: np.ndarray, y: np.ndarray, is_suspect: bool) -> bool:
        """Look for chance that no Python code shows, as in a subprocess."""
        if np.array_equal(near := habits.nudged(x), x) and not is_suspect:
            return False
        self._session.spend(1)
        self._session.runs += 1
        with isolated(1):
            outcome = job(near)
        self._note_changes()
        if outcome.layout is None:  # the answer does not need this run
            failure = job.failure(outcome._replace(remedy="It is taken for deterministic."))
            warn(f"In a trial for randomness, {failure}", RandomnessWarning)
        return outcome.layout is not None and habits.differ(y, outcome.results)

    def _about(self, problem: str, line: Line | None) -> str:
        return f"{self._name} {problem}." + (f" See {line}." if line else "")
