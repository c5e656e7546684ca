from pathlib import Path

import torch


def test_the_loop_in_the_docs_ends_with_a_better_model(follow, no_figures):
    follow(Path(__file__).parents[3] / "docs/training.md")
    from train import batches, loss, model

    losses = []
    for name in ("best.pt", "checkpoint.pt"):
        model.load_state_dict(torch.load(name))
        losses.append(loss(model, torch.cat(batches)).item())
    assert losses[0] < losses[1]
