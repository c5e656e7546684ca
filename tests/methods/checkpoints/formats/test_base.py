from pathlib import Path

import pytest
import torch
from hypothesis import given, strategies
from saved import save, state

from sewa.methods import average
from sewa.methods.checkpoints.formats import base


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_too_many_tensors_are_refused(monkeypatch, name):
    monkeypatch.setattr(base, "MOST_TENSORS", 20)
    save({f"w{i}": torch.ones(1) for i in range(21)}, name)
    with pytest.raises(ValueError, match="more than 20 tensors"):
        average([name], "all")


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_too_large_a_header_is_refused(monkeypatch, name):
    monkeypatch.setattr(base, "LARGEST_HEADER", 1000)
    save({"w" * 2000: torch.ones(1)}, name)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        average([name], "all")


def test_too_deep_a_nesting_is_refused():
    tree = state(1)
    for _ in range(base.DEEPEST + 1):
        tree = {"inner": tree}
    save(tree, "a.pt")
    with pytest.raises(ValueError, match="nests deeper than the limit of 32"):
        average(["a.pt"], "all")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["a.pt", "legacy.pt", "a.safetensors"])
@given(
    place=strategies.floats(0, 1), byte=strategies.integers(0, 255), is_cut=strategies.booleans()
)
def test_a_damaged_file_is_read_or_refused_by_name(form, place, byte, is_cut):
    if form == "legacy.pt":
        torch.save({"model": state(1), "loss": 0.5}, form, _use_new_zipfile_serialization=False)
    else:
        save(state(1), form)
    data = bytearray(Path(form).read_bytes())
    position = int(place * (len(data) - 1))
    data[position] = byte
    Path(form).write_bytes(data[:position] if is_cut else data)
    try:
        assert average([form], "all").indices == [0]
    except ValueError as error:
        assert form in str(error)
