"""The page that follows a fit, in a browser."""

import re
import threading

import pytest
from engine.processes import finish, start
from playwright.sync_api import expect

from bnp_dask.engine.cluster import OnCluster
from bnp_dask.engine.connect import remote_cluster
from bnp_dask.settings import Compute

PATIENCE = 120_000


@pytest.mark.slow
def test_on_a_local_cluster_the_result_outlasts_the_scheduler(browser, trajectories, tmp_path):
    process, page = start(*trajectories.words(tmp_path / "run", "--workers", 2)), browser.new_page()
    try:
        page.goto(re.search(r"this fit: (\S+)\)", process.stdout.readline())[1])
        expect(page.locator("li")).to_have_count(6, timeout=PATIENCE)
        expect(page.locator(".result")).to_contain_text(f"Report: {tmp_path}/run/report.html", timeout=PATIENCE)
    finally:
        code, output = finish(process)
    assert code == 0, output
    page.wait_for_timeout(300)
    assert page.locator(".result").inner_text().startswith("3 classes in 240 subjects")
    assert (page.locator("li.done").count(), page.locator("#closed").is_visible()) == (6, False)


@pytest.mark.slow
def test_a_remote_scheduler_links_to_it_and_it_follows_a_fit(browser, trajectories, cluster, tmp_path):
    with remote_cluster(cluster.address) as client:
        OnCluster(client)
    page = browser.new_page()
    page.goto(f"{cluster.dashboard}/status", wait_until="domcontentloaded")
    page.get_by_role("link", name="Fit", exact=True).click()
    expect(page.locator("h1")).to_have_text("Waiting for the fit to start")
    fit = threading.Thread(target=trajectories.fit, args=(tmp_path, Compute(scheduler=cluster.address)))
    fit.start()
    try:
        expect(page.locator("h1")).to_contain_text(re.compile(r"stage \d of 6"), timeout=PATIENCE)
        expect(page.locator(".result")).to_contain_text(f"{tmp_path}/report.html", timeout=PATIENCE)
    finally:
        fit.join()


@pytest.mark.filterwarnings("error")
def test_large_parameters_are_sent_without_a_warning(cluster):
    with remote_cluster(cluster.address) as client:
        assert OnCluster(client).call(len, bytes(20_000_000)) == 20_000_000
