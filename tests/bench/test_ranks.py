import os
import socket
import subprocess
import sys

import pytest

RUN = (
    "run imagenet-vit --scale smoke --seeds 1 --methods sgd,swa,lawa,sewa,twa,lookahead "
    "--set max_iteration=20 --set twa.lr=0.01"
)


def test_two_ranks_give_the_single_process_result(sewa, inline, records):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, "-m", *f"{torchrun} -m sewa.bench {RUN} --out two".split()]
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    subprocess.run(command, env=os.environ | loopback, check=True, timeout=200)
    sewa(RUN, "--out one")

    for one, two in zip(records("one"), records("two"), strict=True):
        assert two["params"] == one["params"] | {"ranks": 2}
        assert two["metrics"] == pytest.approx(one["metrics"], rel=1e-3)
        assert two.get("selected") == one.get("selected")
        if one["method"] == "sewa":
            s = one["details"]["probabilities"]
            assert two["details"]["probabilities"] == pytest.approx(s, abs=0.011)
    for one, two in zip(
        *(sorted(r["curve"] for r in records(o, "curves.jsonl")) for o in ("one", "two")),
        strict=True,
    ):
        assert dict(two) == pytest.approx(dict(one), rel=2e-3)
