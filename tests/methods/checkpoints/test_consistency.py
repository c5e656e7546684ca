import json

import pytest
import torch
from saved import state, walk, write

from sewa.methods import average

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", lambda v: {"model": {"vocab": {"a": 0, f"b{v}": 1}}}, "token 1 being"),
        ("vocab.json", lambda v: {f"b{v}": 0}, "token 0 being 'b1' in one and 'b6'"),
        ("config.json", lambda v: {"id2label": {"0": v}}, "id2label"),
        ("tokenizer.json", lambda v: {"truncation": v, "model": {"vocab": {"a": 0}}}, None),
        ("config.json", lambda v: {"transformers_version": v}, None),
    ],
)
def test_the_same_shapes_are_not_always_the_same_model(name, content, cause):
    write("run/checkpoint-{}/model.safetensors")
    write(f"run/checkpoint-{{}}/{name}", lambda value: json.dumps(content(value)))
    if cause is None:
        assert average("run", "all").state_dict == state(3)
        return
    with pytest.raises(ValueError, match=f"checkpoint-9.{name}.*{cause}"):
        average("run", "all")


def test_one_run_passes_in_silence(recwarn):
    assert average(walk(12)).indices[-1] == 11
    assert not recwarn


def test_unrelated_initialisations_are_refused_with_a_pointer_to_soup():
    with pytest.raises(ValueError, match=r"aren't one run.*sewa soup"):
        average([walk(1)[0] for _ in range(10)])


def test_a_checkpoint_of_a_sibling_run_is_refused():
    run = walk(12)
    sibling = {"weight": run[0]["weight"] + 0.3 * torch.randn(20, 20)}
    with pytest.raises(ValueError, match="checkpoint 10 is much further"):
        average([*run[:10], sibling, run[-1]])


def test_a_named_method_is_the_users_to_have_on_any_inputs():
    first, second = walk(1) + walk(1)
    with pytest.warns(UserWarning, match="don't look like one run"):
        result = average([first, second], "all")
    torch.testing.assert_close(
        result.state_dict["weight"], (first["weight"] + second["weight"]) / 2
    )


@pytest.mark.parametrize("order", [1, -1])
def test_a_tied_tensor_may_be_stored_under_one_name_or_under_both(order):
    once, twice = (
        {"embedding": torch.ones(2, 2)},
        dict.fromkeys(("embedding", "head"), torch.zeros(2, 2)),
    )
    mean = average([once, twice][::order], "all").state_dict
    assert all(tensor.tolist() == [[0.5, 0.5]] * 2 for tensor in mean.values())
