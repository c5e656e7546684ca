import pytest
import torch
from safetensors.torch import load_file
from saved import problem, save, state, walk, write

from sewa.methods import soup


def test_without_data_it_is_the_uniform_soup():
    assert soup([state(1), state(2), state(6)]).state_dict == state(3)


def test_weights_are_honoured():
    assert soup([state(0), state(8)], [0.25, 0.75]).state_dict == state(6)


@pytest.mark.parametrize("weights", [[0.5], [1, 1], [-1, 2], [float("nan"), 1]])
def test_weights_that_make_no_mean_are_refused(weights):
    with pytest.raises(ValueError, match="the weights must"):
        soup([state(0), state(8)], weights)


def test_a_runs_folder_means_its_last_model():
    write("a/checkpoint-{}/model.safetensors")
    save(state(2), "b/model.safetensors")
    soup(["a", "b"], output="soup")
    assert load_file("soup/model.safetensors") == state(4)


def test_models_of_different_bases_are_refused():
    with pytest.raises(ValueError, match="aren't fine-tunes of one base"):
        soup(walk(1) + walk(1))


def test_the_greedy_soup_leaves_out_a_bad_ingredient():
    states, objective = problem(torch.tensor([[1.0], [9.0], [-1.2]]))
    result = soup(states, **objective)
    assert (result.method, result.indices) == ("greedy", [0, 2])


def test_the_best_ingredient_is_the_baseline():
    states, objective = problem(torch.tensor([[1.0], [0.0], [2.0]]))
    result = soup(states, **objective)
    assert (result.indices, result.comparison.best) == ([1], None)


def test_the_line_to_the_base_is_searched():
    (base, tuned), objective = problem(torch.tensor([[-3.0], [1.0]]))
    result = soup([tuned], base=base, **objective)
    assert (result.settings["alpha"], result.state_dict) == (0.75, state(0))


def test_a_base_may_lack_the_head_and_the_prefix():
    tuned = {"body.weight": torch.full((3, 3), 4.0), "head.weight": torch.ones(1, 3)}
    mixed = soup([tuned], [0.25], base={"weight": torch.zeros(3, 3)}).state_dict
    torch.testing.assert_close(mixed, tuned | {"body.weight": torch.ones(3, 3)})


def test_the_base_of_an_adapter_is_an_update_of_zero():
    down, up = torch.randn(2, 6), torch.randn(6, 2)
    adapter = {"q.lora_A.weight": down, "q.lora_B.weight": up}
    mixed = soup([adapter], [0.5], base={"q.weight": torch.randn(6, 6)}).state_dict
    torch.testing.assert_close(mixed["q.lora_B.weight"] @ mixed["q.lora_A.weight"], up @ down / 2)


def test_a_run_stands_for_its_best_and_its_last_is_a_baseline_too():
    for run, values in {"a": (1, 5), "b": (-1, 7)}.items():
        save({"model": state(values[0]), "step": 1}, f"{run}/best.pt")
        save({"model": state(values[1]), "step": 2}, f"{run}/step-2.pt")
    assert soup(["a", "b"]).state_dict == state(0)
    _, objective = problem(torch.ones(1, 1), target=7.0)
    assert soup(["a", "b"], **objective).state_dict == state(7)


def test_stored_emas_make_a_soup_of_their_own():
    files = [{"model": state(9), "ema": state(value)} for value in (1, -1)]
    assert soup(files, **problem(torch.ones(1, 1))[1]).state_dict == state(0)


def test_the_manifest_holds_no_absolute_path(tmp_path):
    states, objective = problem(torch.tensor([[1.0], [9.0], [-1.2]]))
    files = [tmp_path / "models" / f"{name}.pt" for name in "abc"]
    for one, file in zip(states, files, strict=True):
        save(one, file)
    assert tmp_path.parent.name not in str(soup(files, output="soup.pt", **objective).manifest)
