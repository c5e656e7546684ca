"""A script under torchrun on two CPU ranks, forked from this process to spare the imports."""

import multiprocessing
import os
import socket
import warnings

import warm

LONGEST_WAIT = 300  # seconds; only a rank that hangs gets there


def _launch(script, folder, port):
    os.chdir(folder)
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
    address = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    warm.torchrun(*address.split(), str(script))


def run(script, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = multiprocessing.get_context("fork").Process(
        target=_launch, args=(script, folder, port)
    )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    process.join(LONGEST_WAIT)
    process.terminate()
    assert process.exitcode == 0
