"""The `sewa` command in a process of its own, forked from a server that has done the imports."""

import multiprocessing
import os
import sys
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED = [
    "sewa.bench.cli.studies",
    "sewa.tasks.d4rl.task",
    "sewa.tasks.imagenet.task",
    "torch._dynamo",
]


def start_server():
    from multiprocessing import forkserver

    from sewa.bench.run.backends.local import WORKER_ENVIRONMENT

    os.environ.update(WORKER_ENVIRONMENT)
    CONTEXT.set_forkserver_preload(PRELOADED)
    forkserver.ensure_running()


def sewa(*words):
    from sewa.bench.cli import main
    from sewa.bench.run.backends import local

    local.START_METHOD = "fork"  # a server of its own would import everything again
    sys.argv = ["sewa", *words]
    main()


def torchrun(*words):
    from torch.distributed.run import main

    main(["--start-method", "fork", "--run-path", *words])


def _enter(function, words, environment, folder, errors):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    os.dup2(errors.fileno(), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    function(*words)


class Command:
    """As much of Popen as the tests need."""

    def __init__(self, words, environment=None, function=sewa):
        ours, theirs = CONTEXT.Pipe(duplex=False)
        arguments = function, words, dict(environment or os.environ), Path.cwd(), theirs
        self.process = CONTEXT.Process(target=_enter, args=arguments)
        self.process.start()
        self.pid, self.stderr = self.process.pid, os.fdopen(os.dup(ours.fileno()), "rb")
        theirs.close()

    def poll(self):
        return self.process.exitcode

    def communicate(self):
        with self.stderr:
            errors = self.stderr.read()
        self.process.join()
        self.returncode = self.process.exitcode
        return None, errors

    def succeeds(self):
        errors = self.communicate()[1]
        assert self.returncode == 0, errors.decode()
        return True
