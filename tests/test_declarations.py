"""A real run of each model stores exactly what is declared, and can keep further arrays for each subject."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnp_dask as bnp
from bnp_dask.erasure.everywhere import erase_subject
from bnp_dask.models import MODELS
from bnp_dask.runs import queries
from bnp_dask.runs.members import keep, kept
from bnp_dask.runs.per_subject import LABEL, MEMBERS, MEMBERSHIP, Extras
from bnp_dask.runs.run import Run
from bnp_dask.runs.schema import Attribute, Variable
from bnp_dask.trajectories.job import TrajectoryJob

VISITS = bnp.simulate_trajectories(
    90, components=2, targets=1, binary=1, family=["negbin"], separation=5, sites=2
).visits
SUMMARIES = {"patterns": "PatternSummary", "trajectories": "TrajectorySummary"}


def with_traits(table):
    numbers = table["subject"].cat.codes
    return table.assign(age=numbers % 7, cause=numbers % 3, ended=20 + numbers % 11)


@pytest.fixture(scope="module", params=MODELS)
def run(request):
    if request.param == "patterns":
        counts = bnp.simulate_patterns(80, 12, 2, sites=2).counts
        flags = {"covariates": "age", "compare": "age", "max_sweeps": 120, "chains": 2}
        return bnp.PatternModel(workers=1, verbose=False, **flags).fit(with_traits(counts)).run_
    flags = {"random": "1", "random_variance": "class", "components": 2}  # These store all that is optional.
    flags |= {"membership": "age", "compare": "age", "event": "cause", "event_time": "ended"}
    model = bnp.TrajectoryModel("y1 + b1 + negbin1 ~ time", workers=1, verbose=False, **flags)
    return model.fit(with_traits(VISITS)).run_


def schema_of(run):
    return import_module(f"bnp_dask.{run.model}.results.schema")


def declared(values, kind):
    for value in values:
        if isinstance(value, kind):
            yield value
        elif isinstance(value, list | tuple | dict):
            yield from declared(value.values() if isinstance(value, dict) else value, kind)


def fields_of(run, kind):
    return declared((value for name, value in vars(schema_of(run)).items() if name.isupper()), kind)


def test_the_summary_has_the_declared_fields(run):
    record = getattr(schema_of(run), SUMMARIES[run.model])
    assert run.summary.keys() == record.__annotations__.keys()
    for name, kind in record.__annotations__.items():
        if hasattr(kind, "__required_keys__"):
            assert run.summary[name].keys() == kind.__annotations__.keys()
    assert run.tree.attrs["summary"] == run.summary


def test_the_model_has_the_declared_variables_and_attributes(run):
    groups = {name: group for name, group in run.tree.children.items() if name != "tables"}
    variables = {(at, name): array.dims for at, group in groups.items() for name, array in group.variables.items()}
    # Only counts with a surplus of patterns get factors, and these have none.
    declared = [field for field in fields_of(run, Variable) if field.group != "factors"]
    assert variables == {(field.group, field.name): field.dims for field in declared}
    attributes = {(at, name) for at, group in groups.items() for name in group.attrs}
    assert attributes == {(field.group, field.name) for field in fields_of(run, Attribute)}


def test_the_tables_and_the_subjects_arrays_are_the_declared_ones(run):
    extras = Extras.from_attrs(run.subjects.attrs)
    assert extras.names == {"patterns": [], "trajectories": ["band", "effects"]}[run.model]
    assert run.tree["tables"].attrs.keys() == MODELS[run.model].tables.keys() - extras.tables.keys()
    assert {path.stem for path in Path(run.address).glob("*.csv")} == {"members", *MODELS[run.model].tables}
    assert run.subjects.attrs["per_subject"] == [MEMBERSHIP, *extras.names, LABEL]


def keep_extras(resident):
    membership = kept(resident, MEMBERSHIP)
    keep(resident, "parity", np.arange(len(membership)) % 2)
    keep(resident, "effects", membership[:, :1] * [1.0, 2.0, 3.0])
    return len(membership)


def test_further_arrays_become_tables_that_are_saved_erased_and_replaced(tmp_path, monkeypatch):
    fit = TrajectoryJob.fit

    def with_extras(job, engine, *arguments):
        result = fit(job, engine, *arguments)
        engine.total(keep_extras, result.shards)
        return replace(result, extras=Extras(["parity"], {"effects": ["a", "b", "c"]}))

    model = bnp.TrajectoryModel("y1 ~ time", random="none", components=2, workers=1, verbose=False)
    out = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(TrajectoryJob, "fit", with_extras)
        model.fit(VISITS, out=out).save(tmp_path / "copy")
    members, effects = pd.read_csv(out / MEMBERS), pd.read_csv(out / "effects.csv")
    assert list(members) == ["subject", "site", "p_1", "p_2", "component", "parity"]
    assert members["parity"][:4].fillna(-1).tolist() == [-1, 1, -1, 1]
    assert list(effects) == ["subject", "site", "a", "b", "c"]
    np.testing.assert_allclose(effects["c"], 3 * members["p_1"], atol=1e-4)
    block = model.run_.subjects.read(slice(0, len(members)))
    membership, label, parity = (block.per_subject[name] for name in (MEMBERSHIP, LABEL, "parity"))
    assigned = queries.members_table(model.run_, block, membership, label, parity=parity)
    pd.testing.assert_frame_equal(assigned, model.members_)

    erase_subject(str(out), members["subject"][0], None)
    for folder in (out, tmp_path / "copy"):
        pd.testing.assert_frame_equal(pd.read_csv(folder / "effects.csv"), effects[1:].reset_index(drop=True))
        pd.testing.assert_frame_equal(pd.read_csv(folder / MEMBERS), members[1:].reset_index(drop=True))
    model.fit(VISITS, out=out, overwrite=True)
    assert not (out / "effects.csv").exists()
    assert "parity" not in Run(out).members()
