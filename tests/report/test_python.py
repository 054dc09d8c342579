import io

import arviz
import matplotlib
import matplotlib.pyplot as plt
import pytest
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

matplotlib.use("agg")


@pytest.fixture(params=["patterns", "classes"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_every_figure_shows_and_saves(model):
    names = {name for name in dir(model) if name.startswith("plot")} - {"plot_prior", "plot_subject"}
    unasked = {"plot_relations", "plot_pace", "plot_membership", "plot_survival", "plot_hazards"}
    assert len(names) >= 5
    for name in names:
        figure, pdf = getattr(model, name)(), io.BytesIO()
        figure.savefig(pdf, format="pdf")
        assert figure.axes[0].has_data() != (name in unasked)
        assert name not in unasked or "--" in figure.axes[0].texts[0].get_text()
        assert pdf.getvalue().startswith(b"%PDF")
    assert model.plot()._repr_png_().startswith(b"\x89PNG")
    assert not plt.get_fignums()


def test_clone_keeps_the_settings_and_drops_the_fit(model):
    check_is_fitted(model)
    copy = clone(model)
    assert copy.get_params() == model.get_params()
    assert not hasattr(copy, "members_")
    assert "Not fitted" in copy._repr_html_()


def test_a_fitted_model_prints_its_findings(model):
    assert repr(model).endswith("workers=1, verbose=False)")
    assert "150" in model._repr_html_()
    assert "<table" in model._repr_html_()
    assert "<script" not in model._repr_html_()


def test_arviz_reads_the_posterior(model):
    name = "prevalence" if model.summary_["model"] == "patterns" else "shares"
    assert f"{name}[1]" in arviz.summary(model.posterior_).index
    assert arviz.plot_trace(model.posterior_, var_names=[name]) is not None
    plt.close("all")
