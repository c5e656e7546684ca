import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch


@pytest.fixture(scope="session")
def trainers():
    script = Path(__file__).with_name("trainers.py")
    return SimpleNamespace(**runpy.run_path(str(script)), script=script)


@pytest.fixture
def files_in():
    def read(folder):
        found = {path.name: dict(torch.load(path)) for path in Path(folder).glob("*.pt")}
        assert len(found) > 1
        return found

    return read
