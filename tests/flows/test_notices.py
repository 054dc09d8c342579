"""Who is told how a night ended, and the gates that stop one."""

import json
import logging
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from flows.studies import TRAJECTORIES, cli, marker

from bnp_flows.night import GateError
from bnp_storage.errors import InputError


@pytest.fixture
def heard(study, monkeypatch):
    """The messages that reach a listener of our own, whose address has a secret."""
    messages = []

    class Listener(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if self.path == "/SECRET" else 403)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("TOKEN", "SECRET")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        study.write(top=f'notify = ["json://127.0.0.1:{server.server_port}/${{TOKEN}}"]')
        yield messages
        server.shutdown()


def last_attempt(study, capsys):
    capsys.readouterr()
    cli("study", "status", study.path, "--json")
    return json.loads(capsys.readouterr().out)["last_attempt"]


def test_a_failure_and_its_recovery_are_told_without_any_subject(study, heard, capsys, caplog):
    caplog.set_level(logging.DEBUG)
    study.night()
    assert (heard, last_attempt(study, capsys)["outcome"]) == ([], "unchanged")
    with study.file("south", "visits").open("a") as file:
        file.write(f"{marker('south')},{marker('south')},1,2\n")
    with pytest.raises(InputError, match="MARKER"):
        study.night()
    attempt, report = last_attempt(study, capsys), (study.store / "report.html").read_text()
    assert (attempt["outcome"], heard[0]["title"]) == ("failed", "trial: the night failed")
    for text in (attempt["reason"], heard[0]["message"], report):
        assert ("south-visits.csv" in text, "MARKER" in text) == (True, False)
    study.export(306)
    study.night()
    assert heard[1]["title"] == "trial: working again, published"
    assert "failed" not in (study.store / "report.html").read_text().partition("<main>")[2]
    study.export(309)
    study.night()
    assert (len(heard), "SECRET" in caplog.text) == (2, False)


def test_each_publication_is_told_on_request_and_a_refusal_keeps_the_secret(study, heard, monkeypatch):
    study.path.write_text("notify_published = true\n" + study.path.read_text())
    monkeypatch.setenv("TOKEN", "STALE")
    study.export(306)
    assert study.night().notes == ["Address 1 of `notify` did not take the message."]
    assert "Published number 2" in heard[0]["message"]
    monkeypatch.delenv("TOKEN")
    with pytest.raises(InputError, match="environment variable TOKEN"):
        study.night()


def test_a_broken_study_file_is_told(study, heard):
    study.path.write_text(study.path.read_text() + "formula = \n")
    with pytest.raises(InputError, match="not TOML"):
        cli("study", "run", study.path)
    assert "not TOML" in heard[0]["message"]


def test_an_old_export_stops_a_nightly_study(study):
    os.utime(study.file("north", "visits"), (time.time() - 9 * 86400,) * 2)
    assert study.night().publication is None
    study.write(TRAJECTORIES + '[schedule]\ncron = "0 2 * * *"\n')
    with pytest.raises(GateError, match=r"`sites.north.visits` is 9.0 days old"):
        study.night()
    study.path.write_text(study.path.read_text() + "[gates]\nmax_age_days = 10\n")
    assert study.night().publication is None


def test_subjects_who_disappear_stop_it_even_when_others_arrive(study):
    visits = study.tables["visits"]
    study.tables["visits"] = visits[visits["subject"].cat.codes >= 30]
    study.export(330, ["north"])
    with pytest.raises(GateError, match=r"Of the 100 subjects of north in the trajectories, 10 are no longer"):
        study.night()
    assert len(study.night(accept=True).publication.accepted) == 1


def test_an_error_names_the_sites_key_and_the_file_among_many(study):
    text = study.file("east", "visits").read_text()
    (study.folder / f"east-visits-{marker('east')}.csv").write_text(text.replace("subject", "Client"))
    study.path.write_text(study.path.read_text().replace("east-visits.csv", "east-visits*.csv"))
    with pytest.raises(InputError) as caught:
        study.night()
    assert "`sites.east.subject`" in str(caught.value)
    assert all(words in caught.value.public for words in ("`sites.east.subject`", "file 1 of 2"))
    assert "MARKER" not in caught.value.public
