"""The first stages of MobileNetV3-Large (Howard et al. 2019), with timm's ImageNet weights."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

REPOSITORY = "timm/mobilenetv3_large_100.ra_in1k"
WIDTHS = (16, 24, 40, 80, 112)
"""Of the stages, at strides 2, 4, 8, 16 and 16."""
BLOCK_COUNTS = (1, 2, 3, 4, 2)

type State = dict[str, Tensor]


class SqueezeExcitation(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x * super().forward(x.mean((2, 3), keepdim=True))


class Bottleneck(nn.Sequential):
    is_residual = False

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x) if self.is_residual else super().forward(x)


def load_layer[Layer: nn.Module](layer: Layer, state: State, name: str) -> Layer:
    layer.load_state_dict({key: state[f"{name}.{key}"] for key in layer.state_dict()})
    return layer


def load_convolution(state: State, name: str, stride: int = 1) -> nn.Conv2d:
    outputs, inputs, size, _ = state[f"{name}.weight"].shape
    groups, has_bias = outputs if inputs == 1 else 1, f"{name}.bias" in state
    layer = nn.Conv2d(inputs * groups, outputs, size, stride, size // 2, 1, groups, has_bias)
    return load_layer(layer, state, name)


def load_bottleneck(state: State, stage: int, number: int) -> Bottleneck:
    name, block = f"blocks.{stage}.{number}", Bottleneck()
    block.is_residual = number > 0 or stage == 0
    stride = 2 if number == 0 and stage in (1, 2, 3) else 1
    kinds = ("pw", "dw", "pwl") if stage else ("dw", "pw")
    for index, kind in enumerate(kinds, 1):
        layer = load_convolution(state, f"{name}.conv_{kind}", stride if kind == "dw" else 1)
        norm = load_layer(nn.BatchNorm2d(layer.out_channels), state, f"{name}.bn{index}")
        block.extend([layer, norm])
        if index < len(kinds):
            block.append(nn.ReLU() if stage < 3 else nn.Hardswish())
        if kind == "dw" and f"{name}.se.conv_reduce.weight" in state:
            reduce, expand = (
                load_convolution(state, f"{name}.se.conv_{part}") for part in ("reduce", "expand")
            )
            block.append(SqueezeExcitation(reduce, nn.ReLU(), expand, nn.Hardsigmoid()))
    return block


class Encoder(nn.Module):
    """Maps colour and contrast, each (N, 3, h, w), to the outputs of ``stage_count`` stages."""

    def __init__(self, stage_count: int) -> None:
        super().__init__()
        state = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
        self.pretrained_stem = load_convolution(state, "conv_stem", 2)
        self.contrast_stem = nn.Conv2d(3, WIDTHS[0], 3, 2, 1, bias=False)
        nn.init.normal_(self.contrast_stem.weight, std=0.01)
        self.pretrained = nn.ModuleList(
            nn.Sequential(*(load_bottleneck(state, stage, number) for number in range(count)))
            for stage, count in enumerate(BLOCK_COUNTS[:stage_count])
        )
        self.pretrained[0].insert(0, nn.Hardswish())
        self.pretrained[0].insert(0, load_layer(nn.BatchNorm2d(WIDTHS[0]), state, "bn1"))

    def forward(self, colour: Tensor, contrast: Tensor) -> list[Tensor]:
        x = self.pretrained_stem(colour) + self.contrast_stem(contrast)
        return [x := stage(x) for stage in self.pretrained]
