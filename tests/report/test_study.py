import numpy as np
from support import corrected

from bnp_dask.relations.tables import mean_table
from bnp_dask.runs.changes import Changes


def test_a_study_says_what_changed_and_how_the_models_relate(patterns, classes, first_run, words, study_page):
    membership = classes.members_.filter(like="p_").to_numpy()
    relation = mean_table(
        "1", [""], [{"component": k} for k in classes.run_.ids], corrected(membership, np.round(membership[:, :1]))
    )
    change = Changes(refitted=True, born=[2], retired=[3], added=12, removed=1, moved=14, compared=140)
    changes = {"patterns": change, "trajectories": first_run}
    page = study_page("<u>early</u>", [patterns, classes], changes, relation)
    for said in (
        "Study: <u>early</u>",
        "12 subjects added and 1 removed. New: pattern 2 (",
        "Retired: pattern 3.",
        "14 (10%) changed subgroup",
        "this is the first run",
        "Learning patterns by site",
        "Class shares by site",
        "The classes differ in how common pattern 1 (",
    ):
        assert said in words(page)
    assert not [subject for subject in patterns.members_["subject"] if subject in page]


def test_a_study_of_one_model_that_was_not_refitted(classes, words, study_page):
    changes = {"trajectories": Changes()}
    text = words(study_page("lung", [classes], changes))
    assert "not refitted" in text
    assert "Learning patterns" not in text
