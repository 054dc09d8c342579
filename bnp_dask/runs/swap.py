"""Replacing a run's files. The new ones are staged whole, and a swap that has begun can always be finished."""

import os
import shutil
from collections.abc import Collection

from bnp_storage.io import files
from bnp_storage.stores.checked import CHECKSUMS

SUMMARY = "summary.json"
WORK = ".work"
STAGE, SWAP = f"{WORK}/new", f"{WORK}/bnp-dask-swap.json"


def is_pending(run: files.Address) -> bool:
    return files.exists(files.join(run, SWAP))


def begin(run: str, old: Collection[str], new: Collection[str]) -> None:
    """Until this is written the old run is untouched, and from then on the new one is certain."""
    for name in set(old) & set(new):
        files.give_access(files.join(run, STAGE, name), files.access_of(files.join(run, name)))
    files.write_json(files.join(run, SWAP), {"old": sorted(old), "new": sorted(new)})


def finish(run: str) -> None:
    """The summary goes first and comes last, so that a mixture of two runs never looks finished."""
    if not is_pending(run):
        return
    swap = files.read_json(files.join(run, SWAP))
    waiting = [name for name in swap["new"] if files.exists(files.join(run, STAGE, name))]
    if SUMMARY in waiting:
        for name in (SUMMARY, *(set(swap["old"]) - set(swap["new"]))):
            files.remove(files.join(run, name))
    for name in sorted(waiting, key=SUMMARY.__eq__):
        source, target = files.join(run, STAGE, name), files.join(run, name)
        files.remove(target)
        if files.is_local(run):
            os.replace(source, target)
        else:
            copy(source, target)
    files.remove(files.join(run, SWAP))


def copy(source: str, target: str) -> None:
    """One of a run's files or stores."""
    system, path = files.locate(source)
    if system.isdir(path):
        files.copy_tree(source, target, last=CHECKSUMS)
        return
    with files.writing(target) as file, system.open(path) as original:
        shutil.copyfileobj(original, file)
