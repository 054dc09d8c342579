"""A fit's `checkpoints` folder: it appears with its first whole checkpoint, and keeps only the newest."""

import os
import re
from typing import Any

from bnp_storage.io import files, records
from bnp_storage.io.disk import DRAFT

FOLDER = "checkpoints"


def _saved(folder: str) -> list[str]:
    return [name for name in files.names(folder) if re.fullmatch(rf".+-[0-9]{{9,}}\.npz|{DRAFT.pattern}", name)]


def latest(run: files.Address, identity: str) -> Any | None:
    """The newest checkpoint, if it was made from the same data and settings."""
    saved = [name for name in _saved(files.join(run, FOLDER)) if name.startswith(identity)]
    return records.load(files.join(run, FOLDER, saved[-1])) if saved else None


def write(run: files.Address, identity: str, number: int, value: Any) -> None:
    folder, name = files.join(run, FOLDER), f"{identity}-{number:09d}.npz"
    if files.is_local(run) and not files.exists(folder):
        first = f"{folder}.first"
        records.save(files.join(first, name), value)
        os.rename(first, folder)
    else:
        records.save(files.join(folder, name), value)
    for older in set(_saved(folder)) - {name}:
        files.remove(files.join(folder, older))
