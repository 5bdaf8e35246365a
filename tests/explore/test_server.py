"""The server of the what-if page."""

import base64
import json
import math
import queue
import shlex
import threading
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import pytest
from helpers import ROOT, nexplain, sample
from serving import CREDIT, serving

from nexplain_cli.explore.editors import _slider
from nexplain_cli.methods.features import shapley

QUESTION = {"row": 4, "method": "contrib", "target": "accept", "set": []}


@pytest.fixture(scope="module")
def url():
    with serving(*CREDIT, "--train", CREDIT[3], "--baseline", "mean", "--seed", 3) as url:
        assert url.startswith("http://127.0.0.1:")
        yield url


def sent(url, path="/explain", body=None, query=None, **headers):
    """Returns the connection, whose response is still to be read."""
    address = urlsplit(url)
    connection = HTTPConnection("127.0.0.1", address.port, timeout=20)
    headers = {"Content-Type": "application/json", **{key.replace("_", "-"): value for key, value in headers.items()}}
    path += f"?{address.query}" if query is None else query
    connection.request("GET" if body is None else "POST", path, body, headers)
    return connection


def request(*arguments, **options):
    with closing(sent(*arguments, **options)) as connection:
        response = connection.getresponse()
        return response.status, response.read()


def test_every_method_and_target_gives_what_its_command_line_does(url, monkeypatch):
    monkeypatch.chdir(ROOT)
    for method, targets in json.loads(request(url, "/model")[1])["targets"].items():
        for target, versus in ((targets[0], "best other"), (targets[1], "mean"), (targets[-1], "")):
            changes = ["debt=900.5", "region=west"]
            question = {"row": 7, "method": method, "target": target, "versus": versus, "set": changes}
            answer = json.loads(request(url, body=json.dumps(question))[1])
            ours, nearest = (nexplain(*shlex.split(line)[1:], "--format", "json").json for line in answer["commands"])
            assert answer["explanation"] == ours["explanations"][0]
            assert answer["examples"] == nearest["explanations"][0]["examples"]


def test_the_least_change_keeps_the_models_constraints(write):
    rules = "recourse: {freeze: [age, debt], only_up: years_employed}"
    model = Path(write("m.yaml", f"from: {ROOT / CREDIT[1]}\n{rules}")).absolute()
    question = QUESTION | {"row": 6, "goal": {"to": "accept", "target": None, "freeze": ["years_employed"]}}
    with serving("--weights", model, *CREDIT[2:]) as url:
        goals = json.loads(request(url, "/model")[1])["goals"]
        assert goals["recourse"].startswith("frozen: age, debt;") and goals["frozen"] == ["age", "debt"]
        answers = json.loads(request(url, "/counterfactual", json.dumps(question))[1])["answers"]
    changed = {name for each in answers for name, *_ in each["changes"]}
    assert changed and not changed & {"age", "debt", "years_employed"}


def answer(url, **question):
    return json.loads(request(url, body=json.dumps(QUESTION | question))[1])


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]], ids=["text", "pair"])
def test_the_commands_of_an_edited_text_repeat_it(write, columns):
    table = Path(write("x.csv", "key;a;b;y\nk;dull plot;good cast;negative\nl;warm;flat;positive\n")).absolute()
    flags = ["--input", table, "--train", table, "--id", "key", "--label", "y", "--delimiter", ";"]
    flags += ["--hold", "b"] * (len(columns) > 1)
    with serving(*sample("reviews")[:2], *flags, *(f"--text-column={name}" for name in columns)) as url:
        found = answer(url, row=0, method="deeplift", target="positive", set=['a=It\'s "great", not slow'])

    def repeated(command):
        piped, _, line = command.rpartition(" | ")
        stdin = shlex.split(piped)[2].encode() if piped else b""
        return nexplain(*shlex.split(line)[1:], "--format", "json", stdin=stdin).json["explanations"][0]

    explanation, nearest = map(repeated, found["commands"])
    assert "great" in [part["text"] for part in explanation["parts"]]
    assert (explanation["parts"], nearest["examples"]) == (found["explanation"]["parts"], found["examples"])


def test_the_page_holds_a_text_beside_its_context():
    with serving(*sample("reviews")[:2], "--text", "good cast", "--context", "dull", "--parts", "sentence") as url:
        found = answer(url, row=0, method="shapley", target="positive", set=["context=Warm plot. Flat end."])
    assert [part["text"] for part in found["explanation"]["parts"]] == ["Warm plot.", "Flat end."]
    piped, line = found["commands"][0].split(" | ")
    repeated = nexplain(*shlex.split(line)[1:], "--format", "json", stdin=shlex.split(piped)[2].encode()).json
    scores = [[part["score"] for part in each["parts"]] for each in (found["explanation"], *repeated["explanations"])]
    assert scores[0] == pytest.approx(scores[1])


def test_the_best_other_class_is_the_likeliest_that_is_not_the_target():
    with serving(*sample("wine")) as url:
        for row in range(0, 30, 5):
            for target in ("predicted", "class_0", "class_1", "class_2"):
                found = answer(url, row=row, target=target, versus="best other")
                chances = {line["name"]: line["now"] for line in found["outputs"]["lines"]}
                own = chances.pop(found["explanation"]["target"])
                assert found["explanation"]["versus"] == max(chances, key=chances.get)
                assert found["explanation"]["value"] == pytest.approx(math.log(own / max(chances.values())))


def test_a_single_logit_is_the_decision_already(tmp_path):
    (tmp_path / "m.yaml").write_text("layers: [{weights: [1, 2], activation: sigmoid}]")
    (tmp_path / "x.csv").write_text("a,b\n1,2\n")
    with serving("--weights", tmp_path / "m.yaml", "--input", tmp_path / "x.csv") as url:
        model = json.loads(request(url, "/model")[1])
    assert (model["task"], model["rivals"], model["versus"]) == ("classifier", [], "")


def test_the_baseline_is_named_only_where_it_counts(url):
    assert ", compared with the mean" in answer(url, method="deeplift")["question"]
    for method in ("contrib", "saliency", "input-x-gradient"):
        assert "compared" not in answer(url, method=method)["question"]


@pytest.mark.parametrize("path", ["/", "/model", "/row", "/explain", "/counterfactual"])
def test_nothing_is_told_without_the_token(url, path):
    token = url.partition("?token=")[2]
    question = QUESTION | {"goal": {"to": "accept", "target": None, "freeze": []}}
    body = None if path in ("/", "/model") else json.dumps(question)
    for query in ("", "?token=", f"?token={token[:-1]}", f"?token={token}0", "?token=%C3%A9%FF", "?x=.js"):
        status, reply = request(url, path, body, query)
        assert status == 403 and b"whole address" in reply and token.encode() not in reply and len(reply) < 120
    assert token.encode() not in request(url, path, body, "", Host="other.example")[1]
    with closing(sent(url, path, body)) as connection, connection.getresponse() as response:
        assert (response.status, response.headers["Referrer-Policy"]) == (200, "no-referrer")
        assert "Set-Cookie" not in response.headers and len(token) >= 32


def test_the_token_stays_off_the_browsers_command_line(monkeypatch):
    opened = queue.Queue()

    def serve(server):
        address = opened.get(timeout=20)
        assert server.token not in address
        door = Path(url2pathname(urlsplit(address).path))
        assert f'url={server.url}"' in door.read_text() and not door.parent.stat().st_mode & 0o077

    monkeypatch.setattr("webbrowser.open", opened.put)
    monkeypatch.setattr("nexplain_cli.explore.server.Server.serve_forever", serve)
    first, second = (nexplain("explore", *sample("wine")) for _ in range(2))
    assert first.status == second.status == 0 and first.out.split("token=")[1] != second.out.split("token=")[1]


@pytest.mark.parametrize("leaves", [False, True])
def test_a_slow_method_stops_for_a_newer_request_or_when_the_browser_leaves(monkeypatch, leaves):
    question = QUESTION | {"row": 0, "target": "predicted"}
    passes, is_busy, output_of = [], threading.Event(), shapley.output_of

    def counted(*arguments):
        passes.append(None)
        is_busy.set()
        return output_of(*arguments)

    def serve(server):
        threading.Thread(target=ThreadingTCPServer.serve_forever, args=[server, 0.01], daemon=True).start()
        with closing(sent(server.url, body=json.dumps(question | {"method": "shapley"}))) as slow:
            assert is_busy.wait(20)
            if not leaves:
                assert request(server.url, "/row", json.dumps(question))[0] == 200 and server.turns["/explain"].locked()
                assert request(server.url, body=json.dumps(question))[0] == 200
                assert slow.getresponse().status == 409
        assert server.turns["/explain"].acquire(timeout=20)
        server.shutdown()

    monkeypatch.setattr(shapley, "output_of", counted)
    monkeypatch.setattr("nexplain_cli.explore.server.Server.serve_forever", serve)
    assert nexplain("explore", *sample("shapes", "test"), "--no-browser").status == 0
    assert len(passes) < 64  # the whole job has 256 orders, each of a pass or more


@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 5, 3)])
def test_colour_pictures_keep_their_pixels_in_place(tmp_path, shape):
    colours = np.random.default_rng(0).integers(0, 256, (4, 5, 3))
    colours[0, 0, :2] = 0, 255
    values = (colours if shape[2] == 3 else colours.transpose(2, 0, 1)).ravel()
    np.save(tmp_path / "x.npy", values[None])
    (tmp_path / "m.yaml").write_text(f"input_shape: {list(shape)}\nlayers: [{{weights: {[2] * 60}}}]")
    with serving("--weights", tmp_path / "m.yaml", "--input", tmp_path / "x.npy") as url:
        pictures = answer(url, row=0, target="y")["pictures"]
    assert (np.frombuffer(base64.b64decode(pictures["row"]), np.uint8).reshape(4, 5, 4)[:, :, :3] == colours).all()
    assert pictures["heat"]["scores"] == (2 * colours.sum(axis=2)).ravel().tolist()


@pytest.mark.parametrize(
    ("low", "high", "whole", "expected"),
    [
        (21, 65, True, (21, 65, 1)),
        (0.137, 0.661, False, (0.137, 0.661, 0.001)),
        (17300, 151700, True, (17000, 152000, 1000)),
        (0, 0, True, (-1, 1, 1)),
        (-1e308, 1e308, False, (-1e308, 1e308, 1e306)),
    ],
)
def test_sliders_span_the_data_in_round_steps(low, high, whole, expected):
    assert tuple(_slider(low, high, whole).values()) == pytest.approx(expected, rel=0.011)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "127.0.0.1"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ],
)
def test_foreign_hosts_and_origins_are_refused(url, headers):
    assert request(url, "/model", **headers)[0] == request(url, body=json.dumps(QUESTION), **headers)[0] == 403


def test_its_own_names_are_admitted(url):
    port = urlsplit(url).port
    assert (
        request(url, body=json.dumps(QUESTION), Host=f"localhost:{port}", Origin=f"http://localhost:{port}")[0] == 200
    )


@pytest.mark.parametrize(
    "path", ["/server.py", "/../README.md", "/sample_models/credit/model.yaml", "/page.html", "/explain"]
)
def test_it_serves_nothing_else(url, path):
    assert request(url, path)[0] == 404


def test_oversized_and_malformed_requests(url):
    assert request(url, body=b"", Content_Length=str(2**20 + 1))[0] == 413
    assert request(url, body=b"", Content_Length="-1")[0] == 411
    assert request(url, body=json.dumps(QUESTION), Content_Type="text/plain")[0] == 415
    changes = [
        {"row": 1000},
        {"row": "4"},
        {"method": "permutation"},
        {"target": "all"},
        {"set": [1]},
        {"versus": ["accept"]},
        {"versus": "accept"},
        {"set": ["age=inf"]},
        {"set": ["sex=x"]},
    ]
    for body in ["", "[" * 9999, "null", *(json.dumps(QUESTION | change) for change in changes)]:
        status, reply = request(url, body=body)
        assert (status, list(json.loads(reply))) == (400, ["error"])


def test_a_port_that_is_taken(url):
    port = urlsplit(url).port
    nexplain("explore", *sample("wine"), "--port", port, "--no-browser").refused(f"port {port} is already in use")
