import numpy as np
import pytest
import torch

from sewa.tasks.images import crop_and_flip, normalised, resized_crop_and_flip


def test_crops_are_squares_of_the_image_or_of_its_mirror():
    image = torch.arange(48).view(4, 4, 3)
    squares = [image[y : y + 3, x : x + 3] for y in (0, 1) for x in (0, 1)]
    mirrored = [square.flip(1) for square in squares]
    expected = {tuple(square.flatten().tolist()) for square in squares + mirrored}
    crops = crop_and_flip(image.repeat(200, 1, 1, 1), 3, np.random.default_rng(0))
    assert set(map(tuple, crops.flatten(1).tolist())) == expected


def test_normalising_agrees_with_torchvision():
    from torchvision.transforms.functional import normalize

    images, statistics = torch.randint(256, (2, 5, 4, 3)).byte(), ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    expected = normalize(images.permute(0, 3, 1, 2) / 255, *statistics)
    torch.testing.assert_close(normalised(images, *statistics), expected)


def test_resized_crops_cover_8_to_100_percent_and_stay_inside():
    ramp = torch.arange(250)
    image = torch.stack([ramp.expand(250, 250), ramp.expand(250, 250).T, ramp.expand(250, 250)], 2)
    crops = resized_crop_and_flip(
        image.byte().expand(200, -1, -1, -1), 50, np.random.default_rng(0)
    )
    width, height = ((crops[:, -1, -1].float() - crops[:, 0, 0]) / 245).T[:2]
    area = width.abs() * height
    assert 0.07 < area.min() < 0.12 < 0.85 < area.max() < 1.01
    assert 0.72 < (width.abs() / height).min() < (width.abs() / height).max() < 1.39
    assert (width < 0).float().mean() == pytest.approx(0.5, abs=0.1)
