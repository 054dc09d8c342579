"""Children who moved between pooled sites: the links in the tables of subjects, and their rows joined under one id."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from bnp_dask.models import MODELS
from bnp_dask.runs.queries import read_as
from bnp_flows import store
from bnp_storage.errors import InputError
from bnp_storage.ingest.listing import stored_table
from bnp_storage.io import files
from bnp_storage.io.digests import digest_json
from bnp_storage.labels import match_column, merge_orders
from bnp_storage.stores import commits
from bnp_storage.stores.block import OF_TRAITS, Block, first_values, kind_of
from bnp_storage.stores.checked import CHECKSUMS
from bnp_storage.stores.ragged import Ragged, RaggedWriter

COLUMNS = ("previous_site", "previous_id")

Who = tuple[str, str]
"""A site, and an id there."""


def stated_links(address: str, sites: Collection[str]) -> dict[Who, Who]:
    """Who each child was before, as the stored tables of these sites say."""
    links, known = dict[Who, Who](), store.sites_in(address)
    for site, cohort in ((site, store.cohort_folder(address, site, model)) for site in sites for model in MODELS):
        table = stored_table(cohort, commits.latest(cohort))
        if table is None or not table.only(COLUMNS).names:
            continue
        rows = pd.DataFrame(table.only(COLUMNS).everyone.traits, table.everyone.subjects).reindex(columns=COLUMNS)
        for subject, old_site, old_id in rows.dropna(how="all").astype(object).fillna("").itertuples():
            before = (match_column(old_site, known) or old_site or site, old_id or subject)
            links |= {(site, subject): before} if before != (site, subject) else {}
    return links


def histories(links: dict[Who, Who]) -> list[list[Who]]:
    """Each child's identities, from the first to today's."""
    later = {before: now for now, before in links.items()}
    for now, before in links.items():
        if later[before] != now:
            problem = "name the same `previous_site` and `previous_id`. Link each to the site just before."
            shown = f"'{now[1]}' at {now[0]} and '{later[before][1]}' at {later[before][0]}"
            raise InputError(f"{shown} {problem}", f"Children at {now[0]} and {later[before][0]} {problem}")
    found = [[first] for first in sorted(later.keys() - links.keys())]
    for history in found:
        while history[-1] in later:
            history.append(later[history[-1]])
    for site, subject in sorted(links.keys() - {who for history in found for who in history})[:1]:
        problem = "is linked in a circle. If they came back, clear the link at the site that they left."
        raise InputError(f"'{subject}' at {site} {problem}", f"A child at {site} {problem}")
    return found


def same_child(links: dict[Who, Who], who: Iterable[Who]) -> list[Who]:
    """Everyone whom the links connect to these, the nearest first."""
    found, pairs = list(who), [*links.items(), *((before, now) for now, before in links.items())]
    for one in found:
        found += [other for near, other in pairs if near == one and other not in found]
    return found


def _tasks_once(rows: pd.DataFrame) -> pd.DataFrame:
    """Units add up until a task is first mastered. A later site's probes of it do not count."""
    done = (~rows["in_progress"]).groupby([rows["child"], rows["task"]], observed=True)
    counted = rows[done.cumsum() - ~rows["in_progress"] == 0].groupby(["child", "task"], observed=True)
    return counted.agg({"count": "sum", "in_progress": "all"}).reset_index().astype(rows.dtypes)


def _joined(children: list[list[Who]], stores: dict[str, Ragged]) -> Block:
    """Each child's rows from all their sites, under today's id. Of their traits, the latest stand."""
    wanted = pd.DataFrame([(n, *who) for n, history in enumerate(children) for who in history], columns=["n", 0, 1])
    parts, places = [], []
    for site, rows in wanted[wanted[0].isin(stores)].groupby(0):
        positions = pd.Series(stores[site].find(rows[0].to_numpy(object), rows[1].to_numpy(object)), rows.index)
        positions = positions[positions >= 0].sort_values()
        parts.append(stores[site].read(positions.to_numpy()))
        places += positions.index.tolist()
    like = stores[children[0][-1][0]].read(slice(0, 0))
    kinds = {name: kind_of(values) for name, values in like.traits.items()}
    block = Block.join([like, *(read_as(part, like.rows, kinds) for part in parts)]).take(np.argsort(places))
    owners = wanted["n"].to_numpy()[np.sort(places).astype(int)]
    rows, names = block.rows.assign(**{OF_TRAITS: owners[block.owners]}), list(like.rows)
    if next(iter(stores.values())).attrs["kind"] == "counts":
        rows = _tasks_once(rows.rename(columns={OF_TRAITS: "child"})).rename(columns={"child": OF_TRAITS})
    else:  # A visit that both sites hold is one visit.
        rows = rows[~rows.duplicated() | rows.assign(**{OF_TRAITS: block.owners}).duplicated()]
    traits = {n: first_values(pd.Series(of[::-1]), owners[::-1], len(children)) for n, of in block.traits.items()}
    sites, subjects = np.array([history[-1] for history in children], object).T
    sizes = np.bincount(rows[OF_TRAITS], minlength=len(children))
    return Block(subjects, sites, sizes, rows[names].reset_index(drop=True), traits=traits).take(np.flatnonzero(sizes))


def _rewrite(source: Ragged, leaving: set[str], arriving: Block | None, target: str) -> Ragged:
    writer, like, done = RaggedWriter(target), source.read(slice(0, 0)), 0
    arriving = like if arriving is None else arriving.take(np.argsort(arriving.subjects))
    levels = {}
    for name, own in like.labelled.items():
        both = merge_orders([arriving.labelled[name].remove_unused_categories().categories], own.categories)
        levels[name] = (both if own.ordered else sorted(both), own.ordered)
    for block in source.blocks():
        done += len(block)
        here = len(arriving) if done == source.n_subjects else np.searchsorted(arriving.subjects, block.subjects[-1])
        stay = block.take(np.flatnonzero(~pd.Index(block.subjects).isin(leaving)))
        block = Block.join([stay, arriving.take(np.arange(here))])
        block, arriving = block.take(np.argsort(block.subjects)), arriving.take(np.arange(here, len(arriving)))
        block = replace(block, rows=block.rows.astype(like.rows.select_dtypes(["integer", "bool"]).dtypes))
        writer.append(block.relabelled({name: of.set_categories(*levels[name]) for name, of in block.labelled.items()}))
    return writer.close(**source.attrs)


def link(address: str, model: str, stores: dict[str, Ragged], children: list[list[Who]]) -> dict[str, Ragged]:
    """The stores of the sites that children have left or joined, as they must be fitted."""
    children = [history for history in children if history[-1][0] in stores]
    touched = sorted({site for history in children for site, _ in history} & stores.keys())
    key, linked = digest_json([children, [stores[site].fingerprint for site in touched]]), {}
    for site in touched:
        target = files.join(store.linked_folder(address, model), f"{key}-{site}")
        if not files.exists(files.join(target, CHECKSUMS)):
            here = [history for history in children if history[-1][0] == site]
            leaving = {subject for history in children for at, subject in history if at == site}
            _rewrite(stores[site], leaving, _joined(here, stores) if here else None, target)
        linked[site] = Ragged(target)
    return linked
