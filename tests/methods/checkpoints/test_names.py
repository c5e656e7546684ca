from itertools import permutations
from pathlib import Path

import pytest

from sewa.methods.checkpoints.names import in_order, steps_of


@pytest.mark.parametrize(
    "oldest_first",
    [
        "9.pt 10.pt 100.pt",
        "resnet50.9.pt resnet50.10.pt",
        "model_100.pt model_200.pt model_1000_final.pt",
        "val_loss=0.52-epoch=1.ckpt val_loss=0.31-epoch=2.ckpt val_loss=0.40-epoch=10.ckpt",
        "loss0.52_9.pt loss0.31_10.pt",
        "Acc_91.5_iter_900.pt Acc_90.2_iter_1000.pt",
        "weights.02-0.52.pt weights.10-0.31.pt",
        "run2/checkpoint-9/model.pt run2/checkpoint-10/model.pt",
        "model_20251231_235959.pt model_20260101_000001.pt",
        "epoch1_step900.pt epoch2_step300.pt epoch2_step600.pt",
        "step_500.pt step_1k.pt step_1.5K.pt step_2e4.pt step_1M.pt",
        "model_0.93_1.pt model_0.52_2.pt",
        "0.93-1.pt 0.52-2.pt",
        "epoch=0.5.pt epoch=1.25.pt epoch=1.5.pt",
        "2026-01-31.pt 2026-02-01.pt",
        "stage1-step2000-tokens9B stage1-step901000-tokens3780B stage2-step1000-tokens5B",
    ],
)
def test_any_listing_comes_out_oldest_first(oldest_first):
    paths = [Path(name) for name in oldest_first.split()]
    for listing in permutations(paths):
        assert in_order(list(listing)) == paths


@pytest.mark.parametrize(
    "names",
    [
        "b.pt a.pt",
        "resnet50_b.pt resnet50_a.pt",
        "initial.pt final.pt",
        "loss=0.31.ckpt loss=0.52.ckpt",
        "seed1.pt seed2.pt",
    ],
)
def test_names_without_a_counter_give_no_order(names):
    assert in_order([Path(name) for name in names.split()]) is None


@pytest.mark.parametrize(
    "names",
    [
        "model_31-12-2025.pt model_01-01-2026.pt",
        "checkpoint_0.pt checkpoint_17.pt checkpoint_20241120_171601.pt",
        "v1_step900.pt v2_step100.pt",
        "model_10.pt model_20.pt ema_10.pt ema_20.pt",
        "step10.pt step10_ema.pt step20.pt step20_ema.pt",
        "model_10.pt best.pt",
        "model_93_1.pt model_52_2.pt",
    ],
)
def test_names_that_leave_the_order_open_are_refused(names):
    with pytest.raises(ValueError, match="--keep-order"):
        in_order([Path(name) for name in names.split()])


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("epoch=0-step=50.ckpt epoch=1-step=75.ckpt", ([50, 75], "step")),
        ("epoch1_step900.pt epoch3_step300.pt", ([1, 3], "epoch")),
        ("resnet50_500.pt resnet50_2k.pt", ([500, 2000], "step")),
        ("stage1-step9.pt stage1-step20.pt stage2-step5.pt", ([9, 20, 25], "step")),
        ("1767000000.pt 1767000600.pt", None),
        ("20.pt 10.pt", None),
    ],
)
def test_steps_come_from_the_names(names, steps):
    assert steps_of([Path(name) for name in names.split()]) == steps
