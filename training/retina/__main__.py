"""Train the network that tells retina from anything else, and bright vessels from dark ones."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_retseg.preprocessing.overview import compute_overview_input
from training.export import export_graph, write_bundled_graph
from training.fitting import fit_model, initialise_model, parse_options
from training.retina.modalities import Source
from training.retina.samples import load_sources, make_sample
from training.unet import make_conv_block

WIDTHS, BATCH_SIZE = (16, 16, 32, 48, 64), 8
POOL_SIZE, NEW_SAMPLES_PER_STEP = 2000, 3


class RetinaDetector(nn.Module):
    """A U-Net to two logits at a stride of 4: retina, and bright vessels."""

    def __init__(self) -> None:
        super().__init__()
        pairs = list(pairwise(WIDTHS))
        self.stem = make_conv_block(4, WIDTHS[0], stride=2)
        self.down = nn.ModuleList(make_conv_block(fine, coarse, stride=2) for fine, coarse in pairs)
        self.refine = nn.ModuleList(make_conv_block(coarse, coarse) for _, coarse in pairs)
        self.context = nn.Conv2d(WIDTHS[-1], WIDTHS[-1], 1)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairs[:0:-1])
        self.up = nn.ModuleList(make_conv_block(fine, fine) for fine, _ in pairs[:0:-1])
        self.head = nn.Conv2d(WIDTHS[1], 2, 1)
        self.global_head = nn.Conv2d(WIDTHS[-1], 2, 1)

    def forward(self, overview: Tensor) -> Tensor:
        x, levels = self.stem(overview), []
        for down, refine in zip(self.down, self.refine, strict=True):
            x = down(x)
            levels.append(x := x + refine(x))
        pooled = x.mean((2, 3), keepdim=True)
        x = x + self.context(pooled)
        for level, narrow, up in zip(levels[-2::-1], self.narrow, self.up, strict=True):
            x = up(level + functional.interpolate(narrow(x), scale_factor=2.0))
        return self.head(x) + self.global_head(pooled)


def generate_batches(sources: list[Source], rng: np.random.Generator) -> Iterator[list[Tensor]]:
    """Yield inputs, retina coverages and polarities. Each sample is reused, as it costs a step."""
    pool: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=POOL_SIZE)
    while True:
        for _ in range(NEW_SAMPLES_PER_STEP if pool else 100):
            image, coverage, is_bright = make_sample(sources, rng)
            retina = functional.avg_pool2d(torch.from_numpy(coverage).float()[None], 4)[0]
            overview = torch.from_numpy(compute_overview_input(image)).half()
            pool.append((overview, retina, torch.full_like(retina, is_bright)))
        samples = [pool[index] for index in rng.integers(len(pool), size=BATCH_SIZE)]
        flipped_axes = [axis for axis in (-1, -2) if rng.random() < 0.5]
        yield [torch.stack(part).flip(flipped_axes).float() for part in zip(*samples, strict=True)]


def compute_loss(model: nn.Module, inputs: Tensor, retina: Tensor, bright: Tensor) -> Tensor:
    """Return the summed cross-entropies of both logits. Polarity counts only on the retina."""
    logits = model(inputs.contiguous(memory_format=torch.channels_last))
    cross_entropy = functional.binary_cross_entropy_with_logits
    return cross_entropy(logits[:, 0], retina) + cross_entropy(logits[:, 1], bright, retina) / 2


def main() -> None:
    options, model = parse_options(__doc__, steps=6600), RetinaDetector()
    initialise_model(model, options, 4)
    batches = generate_batches(load_sources(options.without), np.random.default_rng(options.seed))
    fit_model(model, lambda _: compute_loss(model, *next(batches)), options, "retina", rate=5e-3)
    write_bundled_graph("retina", export_graph(model, {"overview": 4}, ["logits"], multiple=32))


if __name__ == "__main__":
    main()
