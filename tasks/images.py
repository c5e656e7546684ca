"""Batches of images: crops, flips and normalisation, on whichever device holds them."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .transfer import sent


def crop_and_flip(images: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """A random square of each N x H x W x C image, mirrored half of the time."""
    count, height, width, channels = images.shape
    tops = rng.integers(height - size + 1, size=(count, 1))
    lefts = rng.integers(width - size + 1, size=(count, 1))
    mirrored = rng.random((count, 1)) < 0.5
    # Each row of a square is one stretch of the images, or of their mirror images.
    rows = (mirrored * count + np.arange(count)[:, None]) * height + tops + np.arange(size)
    starts = rows * width + np.where(mirrored, width - size - lefts, lefts)
    both = torch.cat([images, images.flip(2)]).flatten()
    stretches = both.unfold(0, size * channels, channels)
    return stretches[sent(starts, images.device)].view(count, size, size, channels)


def normalised(images: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> Tensor:
    """From N x H x W x C bytes to N x C x H x W floats, channels last in memory."""
    shift = _row_of(tuple(mean), images.shape[2], images.device)
    scale = _row_of(tuple(std), images.shape[2], images.device)
    rows = images.flatten(2).float().sub_(shift).div_(scale)
    return rows.view(images.shape).permute(0, 3, 1, 2)


@cache
def _row_of(statistic: tuple[float, ...], pixels: int, device: torch.device) -> Tensor:
    """In bytes, and a whole row, since broadcasting over three channels at a time is slow."""
    return 255 * torch.tensor(statistic, device=device).repeat(pixels)


def tinted_noise(labels: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Made-up images whose colour gives their class away."""
    colours = np.random.default_rng(1).integers(0, 192, (labels.max() + 1, 3))
    noise = rng.integers(0, 64, (len(labels), size, size, 3))
    return (colours[labels][:, None, None] + noise).astype(np.uint8)


def resized_crop_and_flip(images: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    """A random 8% to 100% of each square image, 3:4 to 4:3 in shape, scaled to `size` pixels."""
    area_draw, aspect_draw, left, top, flip = rng.random((len(images), 5)).T
    area = 0.08 + 0.92 * area_draw
    aspect = (4 / 3) ** (2 * aspect_draw - 1)
    width = np.sqrt(area * aspect).clip(max=1)
    height = np.sqrt(area / aspect).clip(max=1)

    affine = np.zeros((len(images), 2, 3), np.float32)
    affine[:, 0, 0] = np.where(flip < 0.5, -width, width)
    affine[:, 0, 2] = (2 * left - 1) * (1 - width)
    affine[:, 1, 1] = height
    affine[:, 1, 2] = (2 * top - 1) * (1 - height)
    shape = [len(images), 3, size, size]
    grid = functional.affine_grid(sent(affine, images.device), shape, align_corners=False)
    channels_first = images.permute(0, 3, 1, 2).float()
    crops = functional.grid_sample(
        channels_first, grid, mode="bilinear", padding_mode="border", align_corners=False
    )
    return crops.permute(0, 2, 3, 1).round().byte().contiguous()
