import numba
import numpy as np

from bnp_dask.numerics.reseeding import reseed, reseedable

MOVED = "NumPy has moved SFC64's state. Mend bnp_dask/numerics/reseeding.py."


def test_the_view_is_the_generators_whole_state():
    words, rng = reseedable()
    assert words.tolist() == rng.bit_generator.state["state"]["state"].tolist(), MOVED
    other = np.random.SFC64(7)
    words[:] = other.state["state"]["state"]
    assert rng.random(5).tolist() == np.random.Generator(other).random(5).tolist(), MOVED


@numba.njit
def first_draw(seed, words, rng):
    reseed(np.uint64(seed), words, rng)
    return rng.standard_normal()


def test_a_kernels_draws_follow_from_its_seed_alone():
    words, rng = reseedable()
    one, other, again = (first_draw(seed, words, rng) for seed in (1, 2, 1))
    assert one == again != other, MOVED
