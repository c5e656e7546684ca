"""With and without the default callback, a real trainer leaves the same files and logs."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from saved import contents

from sewa.methods.callbacks import lightning as for_lightning
from sewa.methods.callbacks import transformers as for_transformers

pytestmark = pytest.mark.filterwarnings("ignore")
TIMINGS = re.compile(r"runtime|per_second|preparation_time")


def with_transformers(trainers, is_watched):
    trainer = trainers.gpt2_trainer([for_transformers.AverageCallback("../means")] * is_watched)

    def save_predictions(predictions):
        torch.save(predictions.predictions.tolist(), "predictions.pt")
        return {}

    trainer.compute_metrics = save_predictions
    trainer.train()
    trainer.create_model_card()
    return trainer.state.log_history


def with_sentence_transformers(trainers, is_watched):
    import datasets
    import sentence_transformers as library
    import tokenizers
    from sentence_transformers.sentence_transformer import evaluation, losses, modules

    transformers.set_seed(0)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate("abcd")}))
    model = library.SentenceTransformer(
        modules=[modules.StaticEmbedding(words, embedding_dim=4)], device="cpu"
    )
    pairs = {"first": list("abca"), "second": list("bcdd"), "score": [0.1, 0.5, 0.9, 0.3]}
    steps = {"max_steps": 12, "eval_strategy": "steps", "eval_steps": 6, "save_steps": 6}
    trainer = library.SentenceTransformerTrainer(
        model,
        library.SentenceTransformerTrainingArguments(
            "run", learning_rate=0.1, use_cpu=True, report_to=[], **steps
        ),
        datasets.Dataset.from_dict(pairs),
        loss=losses.CosineSimilarityLoss(model),
        evaluator=evaluation.EmbeddingSimilarityEvaluator(*pairs.values()),
        callbacks=[for_transformers.AverageCallback("../means")] * is_watched,
    )
    trainer.train()
    return [*trainer.state.log_history, *model.model_card_data.training_logs]


def with_lightning(trainers, is_watched):
    class Saving(trainers.Regression):
        def on_validation_epoch_end(self):
            torch.save(self.state_dict(), f"by-hand-{self.global_step}.pt")

    saver = ModelCheckpoint("run", monitor="val_loss", save_weights_only=True)
    callbacks = [saver] + [for_lightning.AverageCallback("../means")] * is_watched
    return [trainers.fit(callbacks, kind=Saving, logger=CSVLogger("logs")).callback_metrics]


@pytest.mark.parametrize("train", [with_transformers, with_sentence_transformers, with_lightning])
def test_the_callback_changes_no_file_and_no_logged_value(trainers, monkeypatch, tmp_path, train):
    # transformers 4 names its folder of logs after the time.
    monkeypatch.setattr("transformers.training_args.default_logdir", lambda: "logs", raising=False)
    found = []
    for is_watched in (False, True):
        (tmp_path / str(is_watched)).mkdir()
        monkeypatch.chdir(tmp_path / str(is_watched))
        log = train(trainers, is_watched)
        for state in Path().rglob("trainer_state.json"):  # it has the log, with its timings
            log += json.loads(state.read_text())["log_history"]
            state.unlink()
        for card in Path().rglob("README.md"):
            card.write_text(re.sub(r"[\d.]+ seconds", "", card.read_text()))
        values = [{k: v for k, v in entry.items() if not TIMINGS.search(k)} for entry in log]
        found.append((sorted(map(str, values)), contents()))
    assert list((tmp_path / "means").glob("mean-*"))
    assert found[0] == found[1]
