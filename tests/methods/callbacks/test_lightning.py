import csv
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import (
    EMAWeightAveraging,
    ModelCheckpoint,
    ModelPruning,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger

from sewa.methods import average, compare
from sewa.methods.callbacks.lightning import AverageCallback

pytestmark = pytest.mark.filterwarnings("ignore")


class Kill(Callback):
    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == 17:
            raise InterruptedError


def logged(logger, name):
    with Path(logger.log_dir, "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("interval", [None, 4], ids=["after epochs", "within epochs"])
def test_training_and_its_validation_are_bit_for_bit_the_same(trainers, interval):
    plain, watched = (
        trainers.fit(callbacks, logger=CSVLogger("logs"), val_check_interval=interval)
        for callbacks in ([], [AverageCallback("means", evaluate=True)])
    )
    assert_identical(watched.model.state_dict(), plain.model.state_dict())
    assert logged(watched.logger, "error") == logged(plain.logger, "error")
    assert watched.callback_metrics["val_loss"] == plain.callback_metrics["val_loss"]


def test_the_logged_metrics_are_those_of_the_average(trainers):
    logger = trainers.fit(
        [AverageCallback("means", width=0.2, evaluate=True)], logger=CSVLogger("logs")
    ).logger
    module, points = trainers.Regression().eval(), trainers.POINTS[12:]
    module.load_state_dict(average("means", "power-ema", width=0.2).state_dict)
    expected = [module.loss(points).item(), (module.net(points) - 1).abs().mean().item()]
    found = [logged(logger, name)[-1] for name in ("val_loss_average", "error_average")]
    assert found == pytest.approx(expected, rel=1e-4)


def test_the_last_iterate_is_the_live_model_beside_lightnings_own_ema(trainers):
    trainers.fit(
        [EMAWeightAveraging(decay=0.9), AverageCallback("means")], enable_checkpointing=False
    )
    assert_identical(torch.load("means/step-000000024.pt"), trainers.fit([]).model.state_dict())


def test_a_run_that_is_killed_and_resumed_ends_with_the_same_means(trainers, files_in):
    trainers.fit([AverageCallback("unbroken", files=2)], is_random=False)
    with pytest.raises(InterruptedError):
        trainers.fit([AverageCallback("means", files=2), ModelCheckpoint("run"), Kill()], False)
    trainers.fit([AverageCallback("means", files=2)], False, next(Path("run").iterdir()))
    assert_identical(files_in("means"), files_in("unbroken"))


@pytest.mark.parametrize(
    "saving",
    [{}, {"save_top_k": 3, "save_last": True}, {"save_weights_only": True, "filename": "best"}],
)
@pytest.mark.parametrize("interval", [None, 4], ids=["after epochs", "within epochs"])
@pytest.mark.parametrize("has_ema", [False, True], ids=["live weights", "an EMA"])
def test_the_trainers_best_is_kept_beside_the_means(trainers, saving, interval, has_ema):
    saver = ModelCheckpoint("run", monitor="distance", **saving)
    callbacks = [AverageCallback("means"), saver]
    if has_ema:
        callbacks.append(EMAWeightAveraging(decay=0.9))
    trainers.fit(callbacks, kind=trainers.BestEarly, val_check_interval=interval)
    best = torch.load(saver.best_model_path)
    (kept,) = Path("means/trainer-best").iterdir()
    assert kept.name == f"step-{best['global_step']:09d}.pt"
    assert best["global_step"] in (10, 12)
    assert_identical(torch.load(kept), best.get("current_model_state", best["state_dict"]))
    if "current_model_state" in best:
        assert_identical(torch.load(f"means/trainer-best-ema/{kept.name}"), best["state_dict"])


@pytest.mark.parametrize("has_ema", [False, True], ids=["live weights", "an EMA"])
def test_a_best_from_before_the_callback_was_added_is_kept(trainers, has_ema):
    def callbacks():
        saver = ModelCheckpoint("run", monitor="distance", filename="best", save_last=True)
        return [saver, EMAWeightAveraging(decay=0.9)] if has_ema else [saver]

    trainers.fit(callbacks(), kind=trainers.BestEarly, max_steps=12)
    added = [*callbacks(), AverageCallback("means")]
    trainers.fit(added, checkpoint="run/last.ckpt", kind=trainers.BestEarly)
    assert_is_recommended(trainers, "run/best.ckpt")
    assert len(list(Path("means/other-best").iterdir())) == 1 + has_ema


def assert_is_recommended(trainers, checkpoint):
    """On data that Lightning's own load of that checkpoint fits exactly."""
    had = trainers.BestEarly.load_from_checkpoint(checkpoint).eval()

    def distance(model, batch):
        return (model.net(batch) - had.net(batch).detach()).square().mean()

    batches = list(trainers.POINTS.split(4))
    found = compare("means", model=trainers.BestEarly(), loss=distance, batches=batches)
    assert_identical(dict(found.result.state_dict), dict(had.state_dict()))


@pytest.mark.parametrize("way", ["the same folder", "a new folder", "a new fit"])
def test_the_best_of_an_earlier_fit_stays_a_baseline(trainers, way):
    saver = ModelCheckpoint("first", monitor="distance", filename="best", save_last=True)
    trainers.fit([saver, AverageCallback("means")], kind=trainers.BestEarly, max_steps=12)
    if way != "a new fit":
        folder = "first" if way == "the same folder" else "second"
        saver = ModelCheckpoint(folder, monitor="distance", filename="best", save_last=True)
    resumed = None if way == "a new fit" else "first/last.ckpt"
    trainers.fit([saver, AverageCallback("means")], False, resumed, trainers.BestEarly)
    assert_is_recommended(trainers, "first/best.ckpt")
    assert Path("means/other-best").exists() == (way != "the same folder")


def test_the_best_of_a_second_monitor_is_a_baseline(trainers):
    first = ModelCheckpoint("first", monitor="distance", mode="max")
    second = ModelCheckpoint("second", monitor="distance")
    trainers.fit([AverageCallback("means"), first, second], kind=trainers.BestEarly)
    assert_is_recommended(trainers, second.best_model_path)


@pytest.mark.parametrize("own", ["EMA", "EMA by epochs", "SWA", "SWA with BatchNorm"])
@pytest.mark.parametrize("is_ours_first", [False, True])
def test_compare_keeps_the_average_that_lightning_leaves_in_the_model(trainers, own, is_ours_first):
    class Network(trainers.Regression):
        def __init__(self, dropout=0):
            super().__init__(dropout)
            if own == "SWA with BatchNorm":
                self.net.insert(1, torch.nn.BatchNorm1d(4))

    theirs = StochasticWeightAveraging(0.1, swa_epoch_start=2)
    if own.startswith("EMA"):
        theirs = EMAWeightAveraging(decay=0.9, update_starting_at_epoch=None if own == "EMA" else 0)
    ours = AverageCallback("means")
    callbacks = [ours, theirs] if is_ours_first else [theirs, ours]
    left = trainers.fit(callbacks, kind=Network, max_steps=-1, max_epochs=4).model.eval()

    def distance(model, batch):
        return (model.net(batch) - left.net(batch).detach()).square().mean()

    batches = list(trainers.POINTS.split(4))
    found = compare("means", model=Network(), loss=distance, batches=batches)
    assert_identical(dict(found.result.state_dict), dict(left.state_dict()))


def test_the_means_outlive_a_crash_of_a_run_that_saves_only_its_weights(trainers):
    saver = ModelCheckpoint("run", save_weights_only=True)
    with pytest.raises(InterruptedError):
        trainers.fit([AverageCallback("means"), saver, Kill()])
    (checkpoint,) = Path("run").iterdir()
    assert_identical(torch.load("means/step-000000012.pt"), torch.load(checkpoint)["state_dict"])


def test_the_output_loads_with_its_hyperparameters(trainers):
    class Wide(trainers.Regression):
        def __init__(self, dropout, width=4):
            super().__init__(dropout)
            self.save_hyperparameters()

    trainers.fit([AverageCallback("means")], kind=lambda dropout: Wide(dropout, width=7))
    result = average("means", "all", output="mean.ckpt")
    loaded = Wide.load_from_checkpoint("mean.ckpt")
    assert dict(loaded.hparams) == {"dropout": 0.2, "width": 7}
    assert_identical(loaded.state_dict(), result.state_dict)


def test_pruning_stops_the_averaging_and_not_the_training(trainers):
    with pytest.warns(UserWarning, match="nothing more goes into means"):
        trainer = trainers.fit([AverageCallback("means"), ModelPruning("l1_unstructured")])
    assert trainer.global_step == trainers.STEPS


def test_the_second_validation_refuses_an_untested_lightning(trainers, monkeypatch):
    monkeypatch.setattr("lightning.__version__", "2.99.0")
    with pytest.raises(ValueError, match=r"this is 2\.99"):
        trainers.fit([AverageCallback("means", evaluate=True)])


def test_the_package_pytorch_lightning_gets_its_best_kept_too():
    import pytorch_lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            self.log("distance", abs(self.current_epoch - 1.0))
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    callbacks = [AverageCallback("means"), pl.callbacks.ModelCheckpoint("run", monitor="distance")]
    trainer = pl.Trainer(max_epochs=3, callbacks=callbacks, logger=False, accelerator="cpu")
    trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(4, 1)))
    assert [path.name for path in Path("means/trainer-best").iterdir()] == ["step-000000008.pt"]
