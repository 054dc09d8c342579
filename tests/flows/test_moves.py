import numpy as np
import pandas as pd

from bnp_flows.at_site import count_moves
from bnp_storage.stores.block import Block
from bnp_storage.stores.ragged import RaggedWriter


def stored(run, ids, membership):
    writer, extras = RaggedWriter(run / "subjects.zarr"), {"membership": np.array(membership), "label": np.ones(3, int)}
    subjects, sites = np.array(["a", "b", "c"], object), np.full(3, "north", object)
    writer.append(Block(subjects, sites, np.ones(3, int), pd.DataFrame({"count": [1, 2, 3]}), extras))
    writer.close(kind="counts", model="patterns", components=ids)
    return str(run)


def test_a_probability_that_wavers_around_a_half_is_no_move(tmp_path):
    earlier = stored(tmp_path / "earlier", [1], [[0.45], [0.1], [0.9]])
    later = stored(tmp_path / "later", [1, 2], [[0.55, 0.0], [0.9, 0.0], [0.9, 0.8]])
    assert count_moves(later, earlier)["moved"] == 2
    assert pd.read_csv(tmp_path / "later/moved.csv")["subject"].tolist() == ["b", "c"]
