"""Steps that the tests' Dask workers can import."""

import numpy as np

from bnp_storage.errors import InputError


def subjects_and_sum(resident):
    block = resident.read()
    return np.array([len(block), block.rows["y1"].sum()])


def refuse(resident):
    raise InputError(f"'{resident.read().subjects[0]}' is wrong.", "A subject is wrong.")


def stumble(resident):
    raise KeyError(resident.read().subjects[0])
