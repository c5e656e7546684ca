from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from sewa.bench.report.figures import drawing
from sewa.bench.report.figures.style import RC


@pytest.mark.parametrize(
    ("command", "figures"),
    [
        ("sweep twins-convex --grid t=0.5,1 --grid rank=2,full", 1),
        ("reproduce table1", 2),
        ("reproduce figure1 --tasks hopper-medium", 1),
        ("reproduce leaderboard --tasks agnews --methods sgd,sewa", 1),
    ],
)
def test_each_kind_of_figure_is_drawn(sewa, inline, command, figures):
    sewa(command, "--scale smoke --seeds 2")
    assert len([path for path in Path().rglob("*.png") if path.stat().st_size > 4000]) == figures


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """One canvas, as `save` writes it and as matplotlib does."""
    folder = tmp_path_factory.mktemp("figure")
    ours, exact = folder / "ours.png", folder / "exact.png"
    with matplotlib.rc_context(RC):
        canvas = Figure(figsize=(4, 3))
        axes = canvas.subplots()
        for slope in range(8):
            axes.plot([0, 1], [0, slope])
            axes.fill_between([0, 1], [0, slope - 1], [0, slope + 1], alpha=0.15)
        drawing.save(lambda: canvas, "", ours, "a-mark")
        canvas.savefig(exact, dpi=canvas.dpi)
    return ours, exact


def test_a_png_file_shows_what_was_drawn(saved):
    ours, exact = (np.asarray(Image.open(path).convert("RGB"), int) for path in saved)
    assert np.abs(ours - exact).max() < 24
    assert ours[0, 0].tolist() == [255, 255, 255]


def test_a_png_file_is_less_than_half_as_large_as_matplotlibs(saved):
    ours, exact = saved
    assert ours.stat().st_size < exact.stat().st_size / 2


def test_a_png_file_carries_its_stamp(saved):
    ours, _ = saved
    assert drawing.carries(ours, "a-mark")
