import re

import pytest

import bnp_dask as bnp

FAULTS = """panels => panels.flatMap(panel => {
    const frame = panel.getBoundingClientRect(), faults = [];
    const texts = [...panel.querySelectorAll('text')].map(t => [t.textContent, t.getBoundingClientRect()]);
    if (frame.width < 300 || frame.height < 80 || texts.length < 3) faults.push('a panel is not drawn');
    texts.forEach(([text, a], i) => {
        if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.top < frame.top - 1)
            faults.push(`${text} is cut off`);
        if (a.height < 9 && a.width > a.height) faults.push(`${text} is tiny`);
        for (const [other, b] of texts.slice(0, i)) {
            const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
            const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
            if (across > 2 && down > 3) faults.push(`${text} covers ${other}`);
        }
    });
    return faults;
})"""


@pytest.fixture(scope="module")
def pages(browser, patterns, classes, continuum, syllabus, first_run, study_page, tmp_path_factory):
    folder, changes = tmp_path_factory.mktemp("pages"), dict.fromkeys(("patterns", "trajectories"), first_run)
    patterns.report(folder / "patterns.html", syllabus=syllabus)
    patterns.subject_report("child007", folder / "child.html", other=classes, syllabus=syllabus)
    (folder / "study.html").write_text(study_page("early", [patterns, classes], changes))
    continuum.report(folder / "one.html")
    visits = bnp.simulate_trajectories(400, components=20, separation=8).visits
    bnp.TrajectoryModel("y1 + y2 ~ time", components=20, verbose=False).fit(visits).report(folder / "twenty.html")
    return folder


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize(("name", "least"), [("patterns", 9), ("study", 14), ("child", 2), ("twenty", 10), ("one", 6)])
def test_figures_are_drawn_with_no_error_and_no_request(browser, pages, name, least, width):
    page, address, events = (
        browser.new_page(viewport={"width": width, "height": 800}),
        (pages / f"{name}.html").as_uri(),
        [],
    )
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error.message))
    page.on("request", lambda request: events.append(request.url))
    page.goto(address)
    assert [event for event in events if not event.startswith("data:")] == [address]
    assert page.locator(".panel svg").count() >= least
    assert page.eval_on_selector_all(".panel svg", FAULTS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.close()


def test_users_text_stays_text(browser, pages):
    page = browser.new_page()
    page.goto((pages / "patterns.html").as_uri())
    text = page.locator("body").text_content()
    assert page.locator("script, img, i").count() == 0
    for name in ("</script><script>", "=1+1", r"$\frac{1$ 数える", "<i>Words</i>"):
        assert name in text


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("patterns", [r"2 learning patterns in 150 children", r"2 · .+\nIn \d+% of children .+ extra learn units on"]),
        ("study", [r"1 · .+\nIn \d+% of children", r"2 · y1: .+\n\d+% of subjects .+ y1 (rises|falls|stays)"]),
        (
            "child",
            [r"^Learning\s+Teach next\. \S", r"\nOverdue\. ", r"Next visit\. At time", r"that of class \d \(y1: "],
        ),
        ("one", [r"No distinct subgroups", r"Everyone\nOn average, score "]),
        ("twenty", [r"divided into 20 classes", r"12 more"]),
    ],
)
def test_the_first_screen_says_what_the_groups_are_in_plain_words(browser, pages, name, said):
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto((pages / f"{name}.html").as_uri())
    opening = page.locator(".openings").inner_text()
    assert [pattern for pattern in said if not re.search(pattern, opening)] == []
    assert re.findall(r"(?i)\b(sampler|draws|chains?|ICL|BIC|entropy|R-hat)\b", opening) == []
    assert "Page written on 20" in page.locator("header").inner_text()
    for line in page.locator(".opening > .groups li:nth-child(-n+4), .action").all():
        assert line.bounding_box()["y"] + line.bounding_box()["height"] < 800
    assert page.locator(".groups li").count() == page.locator(".groups li svg").count()
    page.close()
