"""A mistake in a study file names its key."""

import re

import pytest
from flows.studies import cli

from bnp_flows.study import Study
from bnp_storage.errors import InputError

TOP = 'name = "a"\nstore = "s"\n'
SITE = '[sites.x]\ncounts = "c.csv"\n'
GOOD = f"{TOP}{SITE}[patterns]\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "chain = 2", "`patterns.chain` is not a known key"),
        (GOOD + "chains = 0", "`patterns.chains` is 0"),
        (GOOD + 'floor = "high"', "`patterns.floor`"),
        (GOOD + "[trajectories]", "`trajectories.formula` is missing"),
        (GOOD + '[trajectories]\nformula = "y ~ t"', "`trajectories` needs a site with `visits`"),
        (GOOD + '[schedule]\ncron = "nightly"', "`schedule.cron`"),
        (GOOD + '[schedule]\ncron = "0 2 * * *"\ntimezone = "Melbourne"', "`schedule.timezone`"),
        (GOOD + "[gates]\nshrink = 20", "`gates.shrink`"),
        (GOOD + '[sites."../y"]\ncounts = "c"', r"`sites\.\.\./y`: A name holds"),
        (GOOD + '[sites.y]\ncounts = "c"\nevents = "e"', "`sites.y`: Give either"),
        (GOOD + '[sites.y]\ncounts = "/c"\nscheduler = "tcp://127.0.0.1:1"', "`sites.y`: .* `store`"),
        (GOOD + '[sites.y]\ncounts = "/c"\nscheduler = "tls://127.0.0.1:1"\nstore = "/s"', "`sites.y`: `tls`"),
        (GOOD + '[sites.y]\ncounts = "c"\nscheduler = "tcp://127.0.0.1:1"\nstore = "/s"', "full paths"),
        ("keep = 0\n" + GOOD, "`keep`"),
        (TOP + SITE, "nothing to fit"),
        (TOP + "[patterns]", "`sites` is missing"),
    ],
)
def test_a_mistake_names_its_key(tmp_path, text, words):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        Study(tmp_path / "study.toml")


def test_keys_are_the_flags_and_paths_follow_the_file(tmp_path):
    (tmp_path / "study.toml").write_text(GOOD + 'max-sweeps = 200\ncount = "n"\nworkers = 2\nprior = "p.toml"')
    study = Study(tmp_path / "study.toml")
    model = study.models["patterns"]
    assert (model.settings.max_sweeps, model.layout.count, model.compute.workers) == (200, "n", 2)
    paths = [study.store, model.settings.prior, *model.exports["x"].paths]
    assert paths == [str(tmp_path / name) for name in ("s", "p.toml", "c.csv")]


def test_init_writes_a_file_whose_every_example_is_valid(tmp_path):
    path = tmp_path / "study.toml"
    cli("study", "init", path)
    assert list(Study(path).models) == ["patterns", "trajectories"]
    lines = path.read_text().splitlines()
    examples = [line[2:] if re.match(r"# (\[|\w+ = )", line) else line for line in lines]
    path.write_text("\n".join(examples))
    assert Study(path).sites["south"].tls.ca == "ca.pem"
    with pytest.raises(InputError, match="exists already"):
        cli("study", "init", path)
