"""A simulated therapy cohort: children at three sites work through a syllabus, and are assessed at visits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

SKILLS = {
    "Imitation": "Claps hands, Waves, Taps table, Rolls a car, Stacks two blocks, Copies a face, "
    "Copies two actions, Copies a block tower",
    "Listening": "Responds to name, Comes when called, Gives an object, Points to body parts, "
    "Points to pictures, Finds colours, Follows two steps, Understands in and on",
    "Speaking": "Repeats sounds, Repeats words, Asks for a toy, Names objects, Names people, Names actions, "
    "Joins two words, Answers what questions",
    "Matching": "Matches objects, Matches pictures, Matches colours, Matches shapes, Sorts by size, "
    "Sorts by category, Completes a puzzle, Continues a sequence",
    "Play": "Looks at a partner, Follows a point, Rolls a ball back, Takes turns, Greets a peer, "
    "Shares a toy, Pretends with a doll, Joins a group game",
}
PATTERNS = {"Speaking": 0.4, "Play": 0.3, "Listening": 0.25, "Imitation": 0.18}
"""The area that each planted pattern makes harder, and the share of children who have it."""
CLASSES = {"fast gains": (58, 1.5), "steady gains": (44, 0.8), "slow gains": (30, 0.15)}
"""Each planted class's first score, and its gain in a month."""
SITES = {"north": 240, "central": 200, "south": 160}
FLOOR = 3


@dataclass(frozen=True)
class DemoCohort:
    syllabus: pd.DataFrame
    counts: pd.DataFrame
    visits: pd.DataFrame
    truth: pd.DataFrame
    """By child: their site, whether they have each pattern, and their class."""


def _syllabus() -> pd.DataFrame:
    """Each area has two strands, so a skill needs the one two places before it."""
    rows = []
    for area, text in SKILLS.items():
        skills = text.split(", ")
        rows += [(skill, area, need) for skill, need in zip(skills, ["", "", *skills], strict=False)]
    return pd.DataFrame(rows, columns=["task", "area", "prerequisites"])


def _counts(rng: np.random.Generator, syllabus: pd.DataFrame, has: pd.DataFrame) -> pd.DataFrame:
    step = syllabus.groupby("area").cumcount().to_numpy()
    hard = syllabus["area"].to_numpy()[:, None] == has.columns.to_numpy()
    loadings = hard * rng.uniform(14, 30, hard.shape)
    rates = (has.to_numpy() * rng.gamma(6, 1 / 6, has.shape)) @ loadings.T + 2 + 0.4 * step
    needed = FLOOR + rng.poisson(rates * rng.gamma(8, 1 / 8, rates.shape))
    # A child has reached some step in each area. There, teaching has lasted a while, and may not be enough.
    reached = rng.integers(3, 11, (len(has), len(SKILLS)))[:, pd.factorize(syllabus["area"])[0]]
    spent = np.where(step == reached, rng.integers(1, 16, rates.shape), needed)
    children, tasks = np.nonzero(step <= reached)
    return pd.DataFrame(
        {
            "subject": has.index[children],
            "task": syllabus["task"].to_numpy()[tasks],
            "learn_units": np.minimum(needed, spent)[children, tasks],
            "in_progress": np.where((step == reached) & (spent < needed), "yes", "no")[children, tasks],
        }
    )


def _visits(rng: np.random.Generator, classes: pd.Series, on_schedule: pd.Series) -> pd.DataFrame:
    sizes = rng.integers(4, 8, len(classes))
    owners = np.repeat(np.arange(len(classes)), sizes)
    months = np.concatenate([4 * np.arange(size) for size in sizes])
    months = months + rng.uniform(0, 1.5, len(owners)).round(1) * ~on_schedule.to_numpy()[owners]
    own = np.array([CLASSES[name] for name in classes]) + rng.normal(0, [3, 0.1], (len(classes), 2))
    scores = own[owners, 0] + own[owners, 1] * months + rng.normal(0, 3, len(owners))
    return pd.DataFrame({"subject": classes.index[owners], "months": months.round(1), "score": scores.round()})


def simulate_cohort(seed: int = 0) -> DemoCohort:
    rng, syllabus, count = np.random.default_rng(seed), _syllabus(), sum(SITES.values())
    children = pd.Index([f"child{number:03d}" for number in range(1, count + 1)], name="subject")
    has = pd.DataFrame(rng.random((count, len(PATTERNS))) < list(PATTERNS.values()), children, list(PATTERNS))
    # Children who find speaking or listening hard tend to gain more slowly.
    burden = has["Speaking"] * 1.2 + has["Listening"] * 0.8 + rng.normal(0, 0.8, count)
    classes = pd.qcut(burden, [0, 0.35, 0.8, 1], list(CLASSES)).astype(str)
    truth = has.assign(site=np.repeat(list(SITES), list(SITES.values())), trajectory=classes)
    return DemoCohort(syllabus, _counts(rng, syllabus, has), _visits(rng, classes, truth["site"] == "central"), truth)
