"""The players of a game: features, alone or in groups."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppshap.errors import check_known, check_unique, listing
from ppshap.graphs.separation import Mask


@dataclass(frozen=True)
class Players:
    """Each player's label, and the names of the features that it holds."""

    labels: list[Hashable]
    members: list[list[str]]

    @classmethod
    def of(cls, features: Sequence[Hashable], groups: object = None) -> Players:
        """Return the players in the order of ``features``; a group stands at its first member."""
        if not isinstance(groups, Mapping | None):
            raise TypeError('groups must map names to features: {"weather": ["temp", "hum"]}.')
        owner: dict[str, Hashable] = {}
        known = dict.fromkeys(map(str, features))
        for group, names in (groups or {}).items():
            if isinstance(names, str) or not isinstance(names, Collection) or not len(names):
                raise TypeError(f"The group {group!r} must be a list of features, not {names!r}.")
            for name in map(str, names):
                check_known(name, known, f"member of the group {group!r},", "a feature")
                if name in owner:
                    raise ValueError(f"{name!r} is in both {owner[name]!r} and {group!r}.")
                owner[name] = group
        for group in groups or {}:
            if str(group) in known and str(group) not in owner:
                raise ValueError(
                    f"The group {group!r} has the name of a feature that is not in it."
                )
        members: dict[Hashable, list[str]] = {}
        for feature in features:
            members.setdefault(owner.get(str(feature), feature), []).append(str(feature))
        return cls(list(members), list(members.values()))

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def features(self) -> list[str]:
        return [name for names in self.members for name in names]

    @cached_property
    def owner(self) -> dict[str, int]:
        """The player that holds each feature."""
        return {name: i for i, names in enumerate(self.members) for name in names}

    @cached_property
    def membership(self) -> Mask:
        """Which player holds which of `features`, ``(players, features)``."""
        return np.repeat(np.eye(len(self), dtype=bool), list(map(len, self.members)), axis=1)

    def holding(self, features: Collection[str]) -> Mask:
        """Return the players that hold any of ``features``."""
        return np.array([any(name in features for name in names) for names in self.members], bool)

    def without(self, players: Collection[int]) -> Players:
        """Return the same players, with those given holding nothing."""
        members = [[] if i in players else names for i, names in enumerate(self.members)]
        return Players(self.labels, members)

    def check_in(self, known: Collection[str], place: str) -> None:
        for name in self.features:
            check_known(name, known, "feature", place)

    def positions(self, labels: Iterable[Hashable], what: str) -> list[int]:
        """Return where ``labels`` stand, if they name every player once."""
        position = {str(label): i for i, label in enumerate(self.labels)}
        names = [str(label) for label in labels]
        for name in names:
            check_known(name, position, f"name in {what},", "a player")
        check_unique(names, what[0].upper() + what[1:])
        if missing := sorted(position.keys() - set(names), key=position.__getitem__):
            raise ValueError(f"Every player needs a place in {what}, but not {listing(missing)}.")
        return [position[name] for name in names]
