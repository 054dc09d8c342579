import numpy as np
import pandas as pd

from bnp_flows.at_site import count_moves
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import RaggedWriter


def stored(run, labels):
    writer, extras = RaggedWriter(run / "subjects.zarr"), {"membership": np.zeros((3, 1)), "label": np.array(labels)}
    subjects, sites = np.array(["a", "b", "c"], object), np.full(3, "north", object)
    writer.append(Block(subjects, sites, np.ones(3, int), pd.DataFrame({"count": [1, 2, 3]}), extras))
    writer.close(kind="counts", model="patterns", components=[1])
    return str(run)


def test_those_who_moved_are_those_whose_subgroup_changed(tmp_path):
    earlier, later = stored(tmp_path / "earlier", [1, 2, 0]), stored(tmp_path / "later", [1, 5, 2])
    assert count_moves(later, earlier)["moved"] == 2
    moved = pd.read_csv(tmp_path / "later/moved.csv", dtype=str)
    assert moved[["subject", "before", "after"]].to_numpy().tolist() == [["b", "2", "5"], ["c", "none", "2"]]
