"""The hub's own client, against a server on this machine."""

import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
from helpers import Result
from hub_models import TEXTS, add_modules, recorded, write_model
from huggingface_hub import constants, errors

import nexplain_cli as nx
from nexplain_cli.readers.digests import model_sha256

COMMIT = "c0ffee00" * 5
IMPATIENT = "import time; time.sleep = lambda _: None; from nexplain_cli.__main__ import main; main()"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        name = "list" if "/tree/" in path else path.split("/", 5)[-1]
        hub.asked.append(name)
        files = {each.relative_to(hub.folder).as_posix(): each for each in hub.folder.rglob("*") if each.is_file()}
        listing = json.dumps([{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]).encode()
        body = listing if name == "list" else files[name].read_bytes() if name in files else b""
        hub.failures[name] = hub.failures.get(name, 0) - 1
        self.send_response(503 if hub.failures[name] >= 0 else 200 if name in (*files, "list") else 404)
        headers = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
        for key, value in (headers | ({} if body else {"X-Error-Code": "EntryNotFound"})).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def run(home, port, *arguments, name="hf:a/b", **settings):
    own = {"HF_HOME": str(home), "HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    others = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    arguments = arguments or ("predict", "--text", TEXTS[0][0], "--format", "csv")
    command = [sys.executable, "-c", IMPATIENT, *arguments, "--weights", name]
    done = subprocess.run(command, env=others | own | settings | {"no_proxy": "*"}, capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def hub(tmp_path):
    """Serves a sentence encoder. `failures` says how many requests for a file get a 503."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.asked, server.failures = add_modules(write_model(tmp_path / "m", head="Model")), [], {}
        server.run = lambda *arguments, **settings: run(tmp_path / "home", server.server_port, *arguments, **settings)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def is_right(result):
    return np.allclose(list(map(float, result.csv[0].values()))[-5:], recorded("sentences")[0], atol=1e-5)


@pytest.mark.parametrize("name", ["hf:a/b", "hf:a/b@v1"])
def test_only_data_is_fetched_and_only_once(hub, name):
    for other in ("modeling.py", "pytorch_model.bin"):
        (hub.folder / other).write_text("code")
    assert is_right(hub.run(name=name)) and not {"modeling.py", "pytorch_model.bin"} & set(hub.asked)
    hub.asked.clear()
    result = hub.run("contrib", "--text", "good", "--format", "json", name=name)
    digest = re.search(r'"model_sha256": ?"(\w+)"', result.out)[1]
    assert not hub.asked and digest == model_sha256(nx.load_model(hub.folder).files)
    (hub.folder / "1/config.json").write_text((hub.folder / "1/config.json").read_text() + " ")
    assert digest != model_sha256(nx.load_model(hub.folder).files)


def test_a_file_that_fails_once_is_asked_for_again(hub):
    hub.failures = {"modules.json": 1, "list": 1}
    assert is_right(hub.run())


def test_a_file_that_cannot_be_had_is_not_taken_to_be_absent(hub):
    hub.failures = {"modules.json": 99, "list": 99}
    hub.run().refused("modules.json could not be downloaded", "503")
    hub.run(HF_HUB_OFFLINE="1").refused("the cache has no modules.json")
    hub.failures = {"list": 99}
    assert is_right(hub.run()) and is_right(hub.run(HF_HUB_OFFLINE="1"))


@pytest.mark.parametrize("changes", [{"architectures": ["BertForMultipleChoice"]}, {"is_decoder": True}])
def test_a_refusal_comes_before_the_weights(hub, changes):
    write_model(hub.folder, **changes)
    hub.run().refused("not supported")
    assert "model.safetensors" not in hub.asked


def test_with_no_network_there_is_one_line(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        run(tmp_path, deaf.getsockname()[1]).refused("cannot be reached")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.GatedRepoError, "is gated"),
        (errors.RepositoryNotFoundError, "no such model"),
        (errors.RevisionNotFoundError, "no such revision"),
        (errors.LocalEntryNotFoundError, "cannot be reached"),
        (OSError, "could not be downloaded"),
    ],
)
def test_each_failure_of_the_client_has_its_message(tmp_path, monkeypatch, kind, message):
    def download(*_, **__):
        raise kind.__new__(kind)  # their arguments differ between the client's versions

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(nx.InputError, match=message):
        nx.load_model("hf:a/b")
