"""Sites, and their division into shards. Bounds depend on the data alone, never on the workers."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from bnp_dask.numerics.streams import stream
from bnp_storage.errors import InputError
from bnp_storage.io.digests import digest
from bnp_storage.io.records import Record
from bnp_storage.labels import listed, match_column
from bnp_storage.stores.ragged import Ragged

MIN_SAMPLE_SIZE = 20
"""A sample takes at least this many of a site's subjects, and a site that keeps its rows needs as many."""
POOLED = ""
"""The home of every site whose rows the coordinator may read."""
PACKED = " all sites"
"""Stands for all the pooled sites, one after another. No real site's name starts with a space."""
MAX_UNPACKED_SITES = 8
SMALL_SAMPLE = 30_000
"""A sample of this many subjects has too few shards to repay what Dask spends on each round."""
SHARD_ROWS = 2**19
"""About the most, which bounds a step's memory."""


@dataclass(frozen=True)
class Site:
    name: str
    store: str
    start: int
    stop: int
    n_rows: int
    fingerprint: str
    columns: dict[str, dict[str, Any]]
    floor: int
    home: str = POOLED
    """Which workers hold these rows, and where their per-subject output goes."""
    traits: dict[str, dict[str, Any]] = field(default_factory=dict)
    unmatched: dict[str, int] = field(default_factory=dict)
    """The store's counts of subjects who are only in its rows, and only in its table of subjects."""
    parts: tuple[tuple[str, int, int], ...] = ()
    """Of `PACKED` alone: the stores and ranges that it joins."""

    @property
    def n_subjects(self) -> int:
        return self.stop - self.start

    def entry(self, name: str, as_trait: bool) -> dict[str, Any] | None:
        """Of the column or trait that `Block.select` would take."""
        sources = (self.traits, self.columns) if as_trait else (self.columns, self.traits)
        return next((entries[held] for entries in sources if (held := match_column(name, entries))), None)


def sites_of(store: Ragged, home: str = POOLED) -> list[Site]:
    shared = (store.fingerprint, store.columns, store.attrs.get("floor", 0), home, store.traits)
    unmatched = store.attrs.get("unmatched", {})
    return [Site(s.name, store.address, s.start, s.stop, s.n_rows, *shared, unmatched) for s in store.sites]


@dataclass(frozen=True)
class Shard(Record):
    """Part `index` of `count` of a site, or of a random sample of `size` of its subjects."""

    site: str
    index: int
    count: int
    size: int
    seed: int = 0

    @property
    def n_subjects(self) -> int:
        return self.size * (self.index + 1) // self.count - self.size * self.index // self.count

    @property
    def key(self) -> str:
        site = digest(self.site.encode())[:12]
        return f"{site}-{self.size}-{self.index}"

    def subjects(self, site: Site) -> slice | np.ndarray:
        first = self.size * self.index // self.count
        if self.size == site.n_subjects:
            return slice(site.start + first, site.start + first + self.n_subjects)
        return site.start + _sample(self.seed, self.site, site.n_subjects, self.size)[first : first + self.n_subjects]


@lru_cache(maxsize=1)
def _sample(seed: int, site: str, n_subjects: int, size: int) -> np.ndarray:
    return np.sort(stream(seed, site).permutation(n_subjects)[:size])


def _packed(sites: list[Site]) -> Site:
    parts: list[tuple[str, int, int]] = []
    for site in sites:
        follows = parts and parts[-1][::2] == (site.store, site.start)
        parts.append((site.store, parts.pop()[1] if follows else site.start, site.stop))
    size, n_rows = sum(site.n_subjects for site in sites), sum(site.n_rows for site in sites)
    return replace(sites[0], name=PACKED, start=0, stop=size, n_rows=n_rows, parts=tuple(parts))


class Cohort:
    """What the centre knows of the data: sizes, column types and levels, and no subject."""

    def __init__(self, sites: list[Site]) -> None:
        self.sites = {site.name: site for site in sorted(sites, key=lambda site: site.name)}
        self.n_subjects = sum(site.n_subjects for site in sites)
        self.n_rows = sum(site.n_rows for site in sites)
        named = dict.fromkeys(name for site in sites for name in site.columns)
        self.columns = [name for name in named if all(name in site.columns or name in site.traits for site in sites)]
        """What one site has in its table of subjects, another may have in its rows."""
        self.traits = [name for name in sites[0].traits if all(name in site.traits for site in sites)]
        self.ranges = dict(self.sites)
        """What a shard can be a part of."""
        if len(pooled := [site for site in self.sites.values() if site.home == POOLED]) > MAX_UNPACKED_SITES:
            self.ranges[PACKED] = _packed(pooled)
        fingerprints = "".join(site.fingerprint for site in self.sites.values())
        self.fingerprint = digest(fingerprints.encode())

    def entries(self, name: str, as_trait: bool = False) -> list[dict[str, Any]]:
        found = [entry for site in self.sites.values() if (entry := site.entry(name, as_trait))]
        if len(found) < len(self.sites):
            raise InputError(f"The cohort has no column '{name}'. It has: {listed([*self.columns, *self.traits])}.")
        return found

    def kinds(self, names: Iterable[str], as_traits: bool = False) -> dict[str, str]:
        found = {name: sorted({entry["kind"] for entry in self.entries(name, as_traits)}) for name in names}
        for name, (first, *others) in found.items():
            if others:
                raise InputError(
                    f"Column '{name}' is a {first} at one site and a {others[0]} at another. Export it alike."
                )
        return {name: kinds[0] for name, kinds in found.items()}

    @property
    def unmatched(self) -> Counter[str]:
        return sum(map(Counter, {site.store: site.unmatched for site in self.sites.values()}.values()), Counter())

    def levels(self, column: str) -> list[str]:
        """But for the rare ones of sites that keep their rows."""
        return sorted({level for s in self.sites.values() for level in s.columns[column].get("levels", ())})

    def shards(
        self, sizes: tuple[int, int], sample: int | None = None, seed: int = 0, pack: bool = False
    ) -> list[Shard]:
        """Everyone, or about `sample` subjects drawn from each site in proportion.

        Shards grow in size and in number alike, within the model's least and greatest `sizes`. With `pack`, many
        small pooled sites share shards, since each shard costs a round the same however small it is.
        """
        wanted = min(sample or self.n_subjects, self.n_subjects)
        target = min(max(math.sqrt(wanted * sizes[0] / 2), sizes[0]), sizes[1])
        target = min(target, SHARD_ROWS * self.n_subjects / self.n_rows)
        shards = []
        sites = list(self.sites.values())
        if pack and PACKED in self.ranges and wanted < sizes[0] * len(sites):
            sites = [self.ranges[PACKED], *(site for site in sites if site.home != POOLED)]
        for site in sites:
            share = math.ceil(site.n_subjects * wanted / self.n_subjects)
            size = min(max(share, MIN_SAMPLE_SIZE), site.n_subjects)
            count = 2 ** max(0, round(math.log2(size / max(target, 1))))
            key = seed if size < site.n_subjects else 0
            shards += [Shard(site.name, index, count, size, key) for index in range(count)]
        return shards
