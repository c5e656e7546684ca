import copy
import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from sewa.bench.plan.variants import resolve
from sewa.bench.spec.lookup import build_task
from sewa.tasks.convolutions import with_safe_strides


@pytest.mark.parametrize("stride", [1, 2, (3, 2)])
@pytest.mark.parametrize(("kernel", "padding"), [(1, 0), (1, 1), (3, 1)])
def test_safe_strides_change_neither_outputs_nor_stored_weights(kernel, padding, stride):
    torch.manual_seed(0)
    plain, images = nn.Conv2d(3, 5, kernel, stride, padding), torch.randn(2, 3, 7, 10)
    safe = copy.deepcopy(with_safe_strides(with_safe_strides(copy.deepcopy(plain))))
    torch.testing.assert_close(safe(images), plain(images))
    torch.testing.assert_close(safe.state_dict(), plain.state_dict())


def gradients(model, images):
    return torch.autograd.grad(model(images).square().sum(), list(model.parameters()))


def compare_narrow_networks_with_float64():
    torch.manual_seed(0)
    for name in ("cifar100-resnet", "cifar100-resnet18", "cifar100-wrn", "imagenet-resnet18"):
        settings = resolve(name, "sgd", "smoke", [{"width": 4}], {}).task
        model = build_task(name, settings.model_dump(), None).build_model().eval()
        images = torch.randn(8, 3, 64, 64).contiguous(memory_format=torch.channels_last)
        exact = gradients(copy.deepcopy(model).double(), images.double())
        for found, expected in zip(gradients(model, images), exact, strict=True):
            assert (found - expected).norm() <= 1e-2 * expected.norm()


def test_narrow_networks_have_true_gradients_on_a_cpu_with_only_avx2():
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__], env=limited, check=True)


if __name__ == "__main__":  # oneDNN reads its limit once, and the fault would end the test run
    compare_narrow_networks_with_float64()
