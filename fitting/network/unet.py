"""The U-Net in PyTorch, for training. `ungrain.filters.neural.unet` runs the same layers without PyTorch."""

from __future__ import annotations

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

from ungrain.filters.neural.weights import INPUT_CHANNELS, OUTPUT_CHANNELS, Shape, Weights

SIZES = {
    "tiny": Shape((16, 32, 48, 64), encoder=(1, 1, 1, 1), decoder=(1, 0, 0)),
    "small": Shape((32, 64, 96, 128), encoder=(1, 1, 1, 1), decoder=(1, 1, 0)),
    "large": Shape((64, 96, 160, 192), encoder=(3, 3, 2, 2), decoder=(3, 3, 2)),
}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu())


def _blocks(widths: tuple[int, ...], counts: tuple[int, ...]) -> nn.ModuleList:
    return nn.ModuleList(
        nn.Sequential(*(Block(width) for _ in range(count))) for width, count in zip(widths, counts, strict=False)
    )


class UNet(nn.Module):
    """From (pictures, 48, height, width) to (pictures, 8, height, width). Both sides are multiples of 8."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape, widths = shape, shape.widths
        self.stem = nn.Conv2d(INPUT_CHANNELS, widths[0], 1)
        self.encoder, self.decoder = _blocks(widths, shape.encoder), _blocks(widths, shape.decoder)
        self.down = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, stride=2) for fine, coarse in pairwise(widths))
        self.head = nn.Conv2d(widths[0], OUTPUT_CHANNELS, 3, padding=1)
        with torch.no_grad():  # so that training starts from next to no correction
            for parameter in self.head.parameters():
                parameter.mul_(0.01)

    def forward(self, inputs: Tensor) -> Tensor:
        skips = [self.encoder[0](self.stem(inputs))]
        for level, down in enumerate(self.down):
            skips.append(self.encoder[level + 1](down(skips[-1])))
        x = skips.pop()
        for level in reversed(range(len(skips))):
            x = self.decoder[level](self.up[level](x) + skips[level])
        return self.head(x)

    @torch.no_grad()
    def take_over(self, trained: UNet) -> None:
        """Compute what `trained` does. It may have fewer blocks: the others then start out adding nothing."""
        own, given = self.state_dict(), trained.state_dict()
        if trained.shape.widths != self.shape.widths or not given.keys() <= own.keys():
            raise ValueError(f"a {trained.shape} cannot start a {self.shape}")
        for name, each in own.items():
            if name in given:
                each.copy_(given[name])
            elif ".second." in name:
                each.zero_()

    def weights(self) -> Weights:
        return Weights(self.shape, {name: each.half().cpu().numpy() for name, each in self.state_dict().items()})

    def save(self, path: Path) -> None:
        self.weights().save(path)

    @classmethod
    def load(cls, path: Path) -> UNet:
        weights = Weights.load(path)
        network = cls(weights.shape)
        network.load_state_dict({name: torch.from_numpy(each) for name, each in weights.arrays.items()})
        return network
