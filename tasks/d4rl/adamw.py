"""torch's fused AdamW, without the bookkeeping that outweighs its kernel on a small network."""

from collections.abc import Callable
from typing import Any

import torch

ONE = torch.ones(())  # a Python number would be wrapped anew for each tensor


class LeanAdamW(torch.optim.AdamW):
    """Calls the kernel directly once every parameter has a gradient and a state."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        group, *other_groups = self.param_groups
        parameters = group["params"]
        gradients = [parameter.grad for parameter in parameters]
        is_usual = len(self.state) == len(parameters) and all(g is not None for g in gradients)
        if closure or other_groups or group["amsgrad"] or not is_usual:
            return super().step(closure)

        states = [self.state[parameter] for parameter in parameters]
        steps = [state["step"] for state in states]
        beta1, beta2 = group["betas"]
        with torch.no_grad():
            torch._foreach_add_(steps, ONE, alpha=1.0)
            torch._fused_adamw_(
                parameters,
                gradients,
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=beta1,
                beta2=beta2,
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=group["maximize"],
            )
        return None
