import itertools

import pandas as pd
import pytest

from bnp_storage.errors import InputError
from bnp_storage.ingest import ingest
from bnp_storage.layout import Layout


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, and return its path."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def load(tmp_path, save):
    """Ingest a source, or the text of a CSV file, into a fresh cohort. Other keywords are the layout's."""
    numbers = itertools.count()

    def load(kind, source, into=None, **options):
        if isinstance(source, bytes) or (isinstance(source, str) and "\n" in source):
            source = save(source)
        layout = {name: options.pop(name) for name in list(options) if hasattr(Layout, name)}
        cohort = into or tmp_path / f"cohort{next(numbers)}"
        return ingest(kind, source, cohort, Layout(**layout), **options)

    return load


@pytest.fixture
def refusal(load):
    """The error that an ingest ends in."""

    def refusal(*arguments, **options):
        with pytest.raises(InputError) as caught:
            load(*arguments, **options)
        return caught.value

    return refusal


@pytest.fixture(scope="session")
def contents():
    """A store as one flat DataFrame."""

    def contents(store):
        block = store.read(slice(0, store.n_subjects))
        keys = {"site": block.sites[block.owners], "subject": block.subjects[block.owners]}
        return pd.DataFrame(keys | dict(block.rows.items()))

    return contents
