"""Finished runs on disk. Files are written once, whole, so any number of processes can share them.

    <cache>/v1/<function's name>-<its digest>/<random name>.npz

Each file has ``inputs`` and ``results``, float64 ``(runs, numbers)``, and ``about``, JSON that says
which call they belong to and how to read them. ``habits.json`` has what the first runs showed.
"""

import io
import json
import re
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ppshap.costly.packing import Layout

VERSION = 1


class Finished(NamedTuple):
    """Some runs. ``call`` is the digest of their constant arguments."""

    call: str
    layout: Layout
    inputs: np.ndarray
    results: np.ndarray


class Folder:
    def __init__(self, cache: Path, name: str, digest: str) -> None:
        self._path = cache / f"v{VERSION}" / f"{re.sub(r'\W', '', name)[:40]}-{digest}"
        self._known: set[str] = set()
        try:
            self._put(f"{uuid.uuid4().hex}.trial", b"").unlink()
        except OSError as error:
            raise ValueError(f"cache must be a folder that can be written to: {error}") from None

    def unread(self) -> Iterator[Finished]:
        """Yield the runs that are new to this process. Those of a damaged file are made again."""
        for file in sorted(self._path.glob("*.npz")):
            if file.name not in self._known:
                self._known.add(file.name)
                with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                    yield _read(file)

    def write(self, runs: Finished) -> None:
        about = json.dumps({"call": runs.call, **runs.layout._asdict()})
        np.savez(buffer := io.BytesIO(), about=about, inputs=runs.inputs, results=runs.results)
        self._known.add(self._put(f"{uuid.uuid4().hex}.npz", buffer.getvalue()).name)

    def read_habits(self) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            return json.loads((self._path / "habits.json").read_bytes())
        return None

    def write_habits(self, habits: dict[str, Any]) -> None:
        self._put("habits.json", json.dumps(habits).encode())

    def _put(self, name: str, contents: bytes) -> Path:
        self._path.mkdir(parents=True, exist_ok=True)
        (draft := self._path / f"{uuid.uuid4().hex}.draft").write_bytes(contents)
        return draft.replace(self._path / name)


def _read(file: Path) -> Finished:
    with np.load(io.BytesIO(file.read_bytes()), allow_pickle=False) as arrays:
        about = json.loads(str(arrays["about"]))
        layout = Layout(about["kind"], tuple(about["keys"]), tuple(map(tuple, about["shapes"])))
        return Finished(about["call"], layout, arrays["inputs"], arrays["results"])
