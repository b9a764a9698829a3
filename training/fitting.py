"""The training loop that all the networks share."""

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from napari_retseg.core.array_types import Array
from napari_retseg.models.model_file import read_file
from training.graph_weights import load_graph_weights

FINE_TUNING_FACTOR = 0.1  # of the learning rate, for a run with --start


def parse_options(
    description: str | None, steps: int, can_fine_tune: bool = True
) -> argparse.Namespace:
    """Parse a training script's command line, seed torch, and limit the run to one core."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("output"), help="for checkpoints")
    parser.add_argument("--without", nargs="*", default=[], help="data sets to leave out")
    parser.set_defaults(start=None)
    if can_fine_tune:
        parser.add_argument("--start", type=Path, help="a model file whose network to fine-tune")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    return options


def initialise_model(model: nn.Module, options: argparse.Namespace, *channel_counts: int) -> None:
    """Load the weights of ``options.start``, if set, into a model with inputs of these channels."""
    if options.start:
        *_, graph = read_file(options.start)
        assert graph is not None
        load_graph_weights(model, graph, [torch.zeros(1, n, 64, 64) for n in channel_counts])


def blend_with_start(model: nn.Module, options: argparse.Namespace, *channel_counts: int) -> None:
    """Average fine-tuned weights with the initial ones, which is more robust (Wortsman 2022)."""
    initialise_model(initial := deepcopy(model), options, *channel_counts)
    for weights, other in zip(model.parameters(), initial.parameters(), strict=True):
        weights.data.lerp_(other.data, 0.5)


class Muon(torch.optim.Optimizer):
    """Momentum whose step is orthogonalised (Jordan et al. 2024), for convolutions of any size.

    torch's version takes only matrices, and uses bfloat16, which is slow on most CPUs. The step is
    scaled to suit Adam's learning rates.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            for weights in group["params"]:
                momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                momentum.lerp_(weights.grad, 0.1)
                x = weights.grad.lerp(momentum, 0.9).flatten(1)
                is_tall = x.shape[0] > x.shape[1]
                x = (x.T if is_tall else x) / (x.norm() + 1e-12)
                for _ in range(4):  # Newton-Schulz steps, which bring singular values near 1
                    gram = x @ x.T
                    x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
                size = 0.2 * max(x.shape) ** 0.5 * group["lr"]
                weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_((x.T if is_tall else x).reshape(weights.shape), alpha=size)


def make_optimisers(
    model: nn.Module, rate: float, decay: float
) -> tuple[torch.optim.Optimizer, ...]:
    """Return Muon for the large convolutions, and AdamW for the other parameters.

    Parameters with "pretrained" in their name get a quarter of ``rate``.
    """
    matrices, pretrained, others = [], [], []
    for name, weights in model.named_parameters():
        if "pretrained" in name:
            pretrained.append(weights)
        elif weights.ndim > 1 and min(weights.shape[:2]) >= 16 and "head" not in name:
            matrices.append(weights)
        else:
            others.append(weights)
    groups = [{"params": others}, {"params": pretrained, "lr": rate / 4}]
    return Muon(matrices, rate, decay), torch.optim.AdamW(groups, rate, fused=True)


def fit_model(
    model: nn.Module,
    compute_step_loss: Callable[[int], Tensor],
    options: argparse.Namespace,
    name: str,
    rate: float = 4e-3,
    decay: float = 0.1,
    step_fraction: float = 1.0,
) -> None:
    """Minimise ``compute_step_loss(step)`` for ``step_fraction`` of ``options.steps``.

    The run resumes from its checkpoint ``name``, if that exists, and leaves the model in
    evaluation mode. Fine-tuning lowers the rate and keeps batch normalisation's statistics fixed.
    """
    steps, checkpoint = round(options.steps * step_fraction), options.work / f"{name}.pt"
    is_fine_tuning = options.start is not None
    model.to(memory_format=torch.channels_last)
    optimisers = make_optimisers(model, rate * (FINE_TUNING_FACTOR if is_fine_tuning else 1), decay)
    peak_rates = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    completed_steps = 0
    if checkpoint.exists():
        completed_steps, *states = torch.load(checkpoint)
        for part, state in zip((model, *optimisers), states, strict=True):
            part.load_state_dict(state)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    model.train(not is_fine_tuning)
    losses, start_time = [], time.process_time()
    for step in range(completed_steps + 1, steps + 1):
        for group, peak_rate in zip(groups, peak_rates, strict=True):
            group["lr"] = peak_rate * min(step / 100, 1, 0.01 + (1 - step / steps) / 0.7)
        loss = compute_step_loss(step)
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.item())
        if step % max(steps // 20, 1) == 0 or step == steps:
            torch.save([step, *(part.state_dict() for part in (model, *optimisers))], checkpoint)
            minutes = (time.process_time() - start_time) / 60
            print(f"step {step}: loss {np.mean(losses):.4f}, {minutes:.1f} min", flush=True)
            losses.clear()
    model.eval()


def stack_batch(samples: Sequence[Sequence[Array]]) -> list[Tensor]:
    """Stack each part of ``samples`` into a float32 tensor. Images are stored channels last."""
    tensors = [
        torch.from_numpy(np.stack(part).astype(np.float32)) for part in zip(*samples, strict=True)
    ]
    return [t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t for t in tensors]


@torch.no_grad()
def predict_with_rotation(predict: Callable[[Tensor], Tensor], planes: Array) -> Tensor:
    """Return the first logit (h, w) of ``planes`` (n, h, w), averaged over a half rotation."""
    _, height, width = planes.shape
    planes = np.pad(planes, [(0, 0), (0, -height % 32), (0, -width % 32)])
    logits = predict(*stack_batch([(planes,), (planes[:, ::-1, ::-1],)]))
    return (logits[0, 0] + logits[1, 0].flip(0, 1))[:height, :width] / 2
