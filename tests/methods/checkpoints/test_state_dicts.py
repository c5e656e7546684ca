import pytest
import torch
from saved import state, write
from torch import nn

from sewa.methods import average

pytestmark = pytest.mark.filterwarnings("ignore:.*first half of the run")


def test_every_network_in_a_file_is_averaged_and_the_rest_is_named():
    def saved(value):
        optimizer = {"state": {0: {"exp_avg": torch.full((2,), value)}}, "param_groups": []}
        networks = {"model": state(value), "generator": state(value), "heads": [state(value)]}
        return networks | {"optimizer": optimizer, "log": {"losses": torch.ones(value)}}

    write("run/{}.pt", saved)
    manifest = average("run", "all").save("mean.pt")
    three = {"model": state(3), "generator": state(3), "heads": [state(3)]}
    torch.testing.assert_close(torch.load("mean.pt"), saved(6) | three)
    assert manifest["also_averaged"] == ["generator", "heads/0"]
    assert manifest["copied"] == ["log", "optimizer"]


def test_networks_of_equal_standing_are_one_model():
    write("run/{}.pt", lambda value: {"G": state(value), "D": state(-value)})
    assert average("run", "all").state_dict == {"G.weight": 3, "D.weight": -3}


EMA_LAYOUTS = {
    "timm": lambda raw, ema: {"state_dict": raw, "state_dict_ema": ema},
    "lightning": lambda raw, ema: {"state_dict": ema, "current_model_state": raw},
    "mmengine": lambda raw, ema: {
        "state_dict": ema,
        "ema_state_dict": {"steps": torch.tensor(5), "module.weight": raw["weight"]},
    },
    "a list": lambda raw, ema: {"model": raw, "ema": {"shadow_params": [ema["weight"]]}},
}


@pytest.mark.parametrize("layout", EMA_LAYOUTS.values(), ids=EMA_LAYOUTS)
def test_raw_and_ema_weights_are_each_averaged_from_their_own_inputs(layout):
    write("run/{}.pt", lambda value: layout(state(value), state(10 * value)))
    average("run", "all", output="mean.pt")
    assert torch.load("mean.pt") == layout(state(3), state(30))


@pytest.mark.parametrize("layout", EMA_LAYOUTS.values(), ids=EMA_LAYOUTS)
def test_the_ema_when_asked_for_goes_wherever_a_trainer_reads(layout):
    write("run/{}.pt", lambda value: layout(state(value), state(10 * value)))
    assert average("run", "all", ema=True, output="mean.pt").state_dict == state(30)
    assert torch.load("mean.pt") == layout(state(30), state(30))


def test_a_pickled_module_is_averaged_without_being_built():
    def saved(value):
        layer = nn.Linear(1, 1, bias=False)
        layer.load_state_dict(state(value))
        return {"model": nn.Sequential(layer)}

    write("run/{}.pt", saved)
    average("run", "all", output="mean.pt")
    assert torch.load("mean.pt", weights_only=False)["model"][0].weight.item() == 3


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32])
def test_packed_integer_weights_are_refused(dtype):
    write("run/{}.pt", lambda value: {"q.weight": torch.full((2, 2), value, dtype=dtype)})
    with pytest.raises(ValueError, match=r"q\.weight.*quantised"):
        average("run", "all")
