"""Runs on the Hub, through the real client and a server on the loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import pytest
import safetensors.torch
from saved import state

from sewa.methods import average, soup

RUN = "hf://lab/tiny@step*"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.branches, self.commits, self.downloads, self.cuts = {}, {}, [], 0

    def publish(self, branch, value):
        commit = self.branches[branch] = hashlib.sha1(branch.encode()).hexdigest()
        self.commits[commit] = {
            "config.json": b"{}",
            "optimizer.pt": b"large",
            "pytorch_model.bin": b"the same weights again",
            "model.safetensors": safetensors.torch.save(state(value)),
        }

    def downloaded(self, name):
        commits = {commit for commit, file in self.downloads if file == name}
        return {branch for branch, commit in self.branches.items() if commit in commits}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub, address = self.server, urlsplit(self.path)
        path = unquote(address.path)
        if path == "/api/models/lab/tiny/refs":
            refs = [{"name": n, "ref": n, "targetCommit": c} for n, c in hub.branches.items()]
            self.reply(json.dumps({"branches": refs, "tags": [], "converts": []}).encode())
        elif found := re.fullmatch(r"/api/models/lab/tiny/revision/(.+)", path):
            self.reply(json.dumps({"id": "lab/tiny", "sha": hub.branches[found[1]]}).encode())
        elif found := re.fullmatch(r"/api/models/lab/tiny/tree/(\w+)/?", path):
            self.list_files(hub.commits[found[1]], path, is_first_page=address.query != "page=2")
        elif found := re.fullmatch(r"/lab/tiny/resolve/(\w+)/(.+)", path):
            self.send_file(*found.groups())
        else:
            self.reply(b"", status=404)

    def list_files(self, files, path, is_first_page):
        entries = []
        for name, data in files.items():
            digest = hashlib.sha256(data).hexdigest()
            lfs = {"oid": digest, "size": len(data), "pointerSize": 1}
            entries.append(
                {"type": "file", "path": name, "size": len(data), "oid": "0", "lfs": lfs}
            )
        if is_first_page:
            link = {"Link": f'<{self.server.url}{path}?page=2>; rel="next"'}
            self.reply(json.dumps(entries[:3]).encode(), link)
        else:
            self.reply(json.dumps(entries[3:]).encode())

    def send_file(self, commit, name):
        hub = self.server
        data = hub.commits[commit][name]
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(data).hexdigest()}
        is_cut = self.command == "GET" and name == "model.safetensors" and hub.cuts > 0
        hub.cuts -= is_cut
        if self.command == "GET":
            hub.downloads.append((commit, name))
        start = int(re.search(r"\d+", self.headers.get("Range", "0"))[0])
        self.reply(data[start:], headers, 206 if start else 200, is_cut)

    def reply(self, body, headers=None, status=200, is_cut=False):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if is_cut else body)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server, constants = Hub(), huggingface_hub.constants
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("huggingface_hub.file_download.time.sleep", lambda seconds: None)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    huggingface_hub.close_session()
    for branch, value in {"step1000": 6, "step2": 1, "step512": 2, "main": 6}.items():
        server.publish(branch, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
    huggingface_hub.close_session()


pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


def test_branches_are_ordered_by_step_and_pinned_in_the_manifest(hub):
    manifest = average(RUN, "latest", 2).save("mean")
    assert safetensors.torch.load_file("mean/model.safetensors") == state(4)
    pinned = [entry["commit"] for entry in manifest["inputs"]]
    assert pinned == [hub.branches[name] for name in ("step2", "step512", "step1000")]


def test_only_weights_with_a_coefficient_are_downloaded_and_in_one_format(hub):
    average(RUN, "latest", 2, output="mean")
    assert hub.downloaded("model.safetensors") == {"step512", "step1000"}
    assert {name for _, name in hub.downloads} == {"config.json", "model.safetensors"}


def test_a_later_stage_comes_after_an_earlier_one_with_more_steps(hub):
    for branch, value in {"stage2-step1000": 9, "stage1-step901000": 8, "stage1-step5": 7}.items():
        hub.publish(branch, value)
    assert average("hf://lab/tiny@stage*", "latest", 1).state_dict == state(9)


def test_a_dry_run_shows_the_bytes_and_the_copies_without_a_download(hub, sewa):
    hub.publish("step64", 6)
    out = sewa(f"average {RUN} --dry-run").out
    size = 3 * (2 + len(safetensors.torch.save(state(1))))
    assert f"All of them are {size:,} bytes" in out
    assert "@step64, as its weights are the same as those of hf://lab/tiny@step1000" in out
    assert not hub.downloads


def test_a_download_that_keeps_being_cut_writes_nothing_and_can_be_repeated(hub):
    hub.cuts = 100
    with pytest.raises(ValueError, match=r"can't download model\.safetensors of hf://lab/tiny"):
        average(RUN, "all", output="mean")
    assert not Path("mean").exists()
    hub.cuts = 0
    assert average(RUN, "all", output="mean").state_dict == state(3)


def test_a_model_without_a_revision_is_its_main_branch(hub):
    assert soup(["hf://lab/tiny", "hf://lab/tiny@step512"]).state_dict == state(4)


def test_a_glob_that_matches_nothing_is_named(hub):
    with pytest.raises(ValueError, match=r"no branch or tag that matches epoch\*"):
        average("hf://lab/tiny@epoch*")


def test_the_trainers_folders_in_one_revision_are_the_run(hub):
    files = hub.commits[hub.branches["main"]]
    for step, value in {10: 1, 20: 2, 30: 6}.items():
        files[f"checkpoint-{step}/model.safetensors"] = safetensors.torch.save(state(value))
    assert average("hf://lab/tiny", "latest", 2).state_dict == state(4)
    weights = sorted(name for _, name in hub.downloads if name.endswith("safetensors"))
    assert weights == ["checkpoint-20/model.safetensors", "checkpoint-30/model.safetensors"]
