from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from sewa.methods import average
from sewa.methods.callbacks.transformers import AverageCallback
from sewa.methods.checkpoints.series import open_series

pytestmark = pytest.mark.filterwarnings("ignore")


def trained(trainers, callbacks, **changes):
    trainer = trainers.gpt2_trainer(callbacks, **changes)
    trainer.train()
    return trainer


def logged(trainer, name):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_training_and_its_evaluations_are_bit_for_bit_the_same(trainers):
    plain, watched = (
        trained(trainers, []),
        trained(trainers, [AverageCallback("means", evaluate=True)]),
    )
    assert_identical(watched.model.state_dict(), plain.model.state_dict())
    assert logged(watched, "eval_loss") == logged(plain, "eval_loss")


def test_the_logged_loss_is_that_of_the_average_which_the_library_loads(trainers):
    trainer = trained(trainers, [AverageCallback("means", evaluate=True)], eval_steps=8)
    losses = logged(trainer, "eval_loss_average")
    average("means", "power-ema", output="mean")
    assert len(losses) == 3
    assert losses[-1] == pytest.approx(trainers.evaluated_by_the_trainer("mean"), rel=1e-5)


def test_other_callbacks_get_the_log_but_no_second_evaluation(trainers):
    class Listener(transformers.TrainerCallback):
        evaluations, names = 0, set()

        def on_evaluate(self, *args, **kwargs):
            self.evaluations += 1

        def on_log(self, *args, logs, **kwargs):
            self.names |= set(logs)

    listener = Listener()
    trained(trainers, [AverageCallback("means", evaluate=True), listener], eval_steps=8)
    assert (listener.evaluations, "eval_loss_average" in listener.names) == (3, True)


def test_each_of_several_data_sets_is_evaluated_once(trainers):
    trainer = trainers.gpt2_trainer([AverageCallback("means", evaluate=True)], max_steps=10)
    trainer.eval_dataset = {"a": trainers.ROWS[:2], "b": trainers.ROWS[2:4]}
    trainer.train()
    assert [len(logged(trainer, f"eval_{name}_loss_average")) for name in "ab"] == [1, 1]


def test_the_last_iterate_is_the_last_steps_even_if_the_best_model_is_loaded(trainers):
    earliest = {"metric_for_best_model": "step", "greater_is_better": False}
    callbacks = [AverageCallback("means")]
    trainer = trainers.gpt2_trainer(callbacks, load_best_model_at_end=True, **earliest)
    trainer.compute_metrics = lambda _: {"step": trainer.state.global_step}
    trainer.train()
    last = transformers.AutoModelForCausalLM.from_pretrained("run/checkpoint-24").state_dict()
    assert trainer.state.best_model_checkpoint.endswith("-10")
    assert open_series("run").baselines[1].source.label.name == "checkpoint-10"
    assert_identical(torch.load("means/step-000000024.pt"), last)


@pytest.mark.parametrize("is_killed", [False, True], ids=["unbroken", "killed once it is saved"])
def test_the_trainers_best_is_kept_beside_the_means(trainers, is_killed):
    class Kill(transformers.TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            if state.global_step == 20:
                raise KeyboardInterrupt

    def train(*first, **options):
        nearest = {"metric_for_best_model": "distance", "greater_is_better": False}
        callbacks = [*first, AverageCallback("means")]
        trainer = trainers.gpt2_trainer(callbacks, load_best_model_at_end=True, **nearest)
        trainer.compute_metrics = lambda _: {"distance": abs(trainer.state.global_step - 19)}
        trainer.train(**options)
        return trainer

    if is_killed:
        with pytest.raises(KeyboardInterrupt):
            train(Kill())
    best = train(resume_from_checkpoint=is_killed).model.state_dict()
    (kept,) = Path("means/trainer-best").iterdir()
    assert kept.name == "step-000000020.pt"
    assert_identical(torch.load(kept), best)


@pytest.mark.parametrize("is_lora", [False, True], ids=["a whole model", "LoRA"])
def test_a_best_from_before_the_callback_was_added_is_kept(trainers, is_lora):
    def train(callbacks, steps, **options):
        earliest = {"metric_for_best_model": "step", "greater_is_better": False}
        trainer = trainers.gpt2_trainer(callbacks, max_steps=steps, **earliest)
        if is_lora:
            config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, fan_in_fan_out=True)
            trainer.model = trainer.model_wrapped = peft.get_peft_model(trainer.model, config)
        trainer.compute_metrics = lambda _: {"step": trainer.state.global_step}
        trainer.train(**options)

    train([], 20)
    train([AverageCallback("means")], 30, resume_from_checkpoint=True)
    kept = torch.load("means/other-best/1-checkpoint-10.pt")
    if is_lora:
        assert_identical(dict(kept), load_file("run/checkpoint-10/adapter_model.safetensors"))
    else:
        best = transformers.AutoModelForCausalLM.from_pretrained("run/checkpoint-10")
        assert_identical(kept, best.state_dict())


@pytest.mark.parametrize("step", [17, 20], ids=["between checkpoints", "just before one"])
def test_a_run_that_is_killed_and_resumed_ends_with_the_same_means(trainers, files_in, step):
    class Kill(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == step:
                raise KeyboardInterrupt

    trained(trainers, [AverageCallback("unbroken", files=2)], output="other")
    with pytest.raises(KeyboardInterrupt):
        trained(trainers, [AverageCallback("means", files=2), Kill()])
    trainers.gpt2_trainer([AverageCallback("means", files=2)]).train(resume_from_checkpoint=True)
    assert_identical(files_in("means"), files_in("unbroken"))


def test_a_trainer_that_is_given_evaluates(trainers):
    trainer = trainers.gpt2_trainer([], max_steps=10)
    trainer.add_callback(AverageCallback("means", evaluate=True, trainer=trainer))
    trainer.train()
    assert len(logged(trainer, "eval_loss_average")) == 1
