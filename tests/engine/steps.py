"""Steps that the tests' Dask workers can import."""

import numpy as np

from bnp_storage.errors import InputError
from bnp_storage.stores.ragged import Ragged


def subjects_and_sum(resident):
    block = resident.read()
    return np.array([len(block), block.rows["y1"].sum()])


def first_id(resident):
    return Ragged(resident.site.store).read(resident.shard.subjects(resident.site)).subjects[0]


def refuse(resident):
    raise InputError(f"'{first_id(resident)}' is wrong.", "A subject is wrong.")


def stumble(resident):
    raise KeyError(first_id(resident))
