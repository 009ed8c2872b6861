"""The warnings and errors that ppshap issues, and the checks and wording that they share."""

import difflib
import sys
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_stack

import numpy as np
import pandas as pd

_SIMILAR = 0.5  # below difflib's default, so that a name cut short still matches
# What to do about an unknown name that is no typo, by its role.
_IF_MEANT = {
    "feature": " To leave a column of rows out, name the others in features=[...].",
    "graph's node": " If it was not measured, name it in hidden=[...].",
}


class SlowModelWarning(UserWarning):
    """A model runs one draw at a time. The answer is right, but takes far longer."""


class ToleranceWarning(UserWarning):
    """Sampling reached ``max_samples`` or ``max_runs`` before ``tolerance``."""


class RandomnessWarning(UserWarning):
    """An external function reseeds itself, or is random other than through ``rng``."""


class RunError(ValueError):
    """An external function failed on ``inputs``, its arguments by name."""

    inputs: dict[str, object]


class OutOfRuns(ValueError):
    """What was asked would take more runs than ``max_runs`` leaves."""


class NotIdentifiedError(ValueError):
    """Hidden variables leave the answer open, however much data there is."""


class ConvergenceError(RuntimeError):
    """Independent runs of an inference disagree, so its result cannot be trusted."""


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's call, however deep in ppshap it arises."""
    package = Path(__file__).parent
    stack = enumerate(walk_stack(sys._getframe()), 1)
    depth = max(n for n, (f, _) in stack if Path(f.f_code.co_filename).is_relative_to(package))
    warnings.warn(message, category, stacklevel=depth + 1)


@contextmanager
def prefixed(place: str) -> Iterator[None]:
    """Begin the message of any error about the input with where it arises."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"{place} {error}",)
        raise


def wrong_type(expected: str, value: object) -> TypeError:
    return TypeError(f"{expected}, not a {type(value).__name__}.")


def check_limit(subject: str, count: int, unit: str, limit: int, remedy: str = "") -> None:
    if count > limit:
        message = f"{subject} has {count:,} {unit}; the limit is {limit:,}. {remedy}"
        raise ValueError(message.rstrip())


def listing(items: Iterable[object], most: int = 8) -> str:
    """Return the first few items, and how many more there are."""
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def check_known(name: object, known: Collection[object], role: str, place: str) -> None:
    """Raise unless ``name`` is among ``known``, and suggest a name if one is near."""
    if name in known:
        return
    by_case, typed = {str(other).casefold(): other for other in known}, str(name).casefold()
    close = difflib.get_close_matches(typed, by_case, cutoff=_SIMILAR)
    near = [n for n in close if _is_typo(typed, n)]
    hint = f"Did you mean {by_case[near[0]]!r}?" if near else f"Choose from {listing(known)}."
    raise ValueError(f"The {role} {name!r} is not {place}. {hint}{_IF_MEANT.get(role, '')}")


def check_among(names: Iterable[object], known: Collection[object], role: str, place: str) -> None:
    for name in names:
        check_known(name, known, role, place)


def check_edge(key: object, nodes: Collection[str], what: str, place: str) -> tuple[str, str]:
    if not isinstance(key, tuple) or len(key) != 2:
        raise TypeError(f"{what} needs (cause, effect) keys, but has {key!r}.")
    check_among(map(str, key), nodes, f"node in {what},", place)
    return str(key[0]), str(key[1])


def _is_typo(typed: str, name: str) -> bool:
    """Say whether one is the other cut short, or with a letter in four wrong."""
    short, long = sorted([typed, name], key=len)
    shared = sum(b.size for b in difflib.SequenceMatcher(None, typed, name).get_matching_blocks())
    return long.startswith(short) or len(long) - shared <= max(1, len(long) // 4)


def check_unique(names: Iterable[object], place: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{place} has {listing(repeated)} more than once.")


def check_names(names: object, what: str) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"{what} must be a list of names, such as [{names!r}].")
    return list(dict.fromkeys(map(str, names)))


def check_seed(random_state: int | None) -> int:
    """Return a 32-bit seed; a fresh one for None."""
    try:
        return int(np.random.default_rng(random_state).integers(2**32))
    except TypeError, ValueError:
        message = f"random_state must be a whole number from 0 up, or None, not {random_state!r}."
        raise ValueError(message) from None


def check_complete(table: pd.DataFrame, place: str) -> None:
    """Raise if a cell is missing or infinite, naming its column and rows."""
    table = table.infer_objects()  # or an infinity could hide among objects
    bad = table.isna().to_numpy(copy=True)
    floats = np.flatnonzero([dtype.kind == "f" for dtype in table.dtypes])
    bad[:, floats] |= np.isinf(table.iloc[:, floats].to_numpy(np.float64, na_value=0.0))
    for label, rows in zip(table.columns, bad.T, strict=True):
        if rows.any():
            raise not_finite(label, table.index[rows], place)


def not_finite(label: object, rows: Iterable[object], place: str = "row") -> ValueError:
    return ValueError(
        f"{label!r} is missing, NaN or infinite in {place} {listing(rows)}. Fill it in, drop the "
        "row, or leave the column out."
    )
