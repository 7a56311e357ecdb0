"""ResNet-101 as Caffe built it: strides lie in the 1x1 convolutions, and the stem's pooling rounds up."""

from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import FrozenBatchNorm2d

STRIDE = 16  # pixels a cell of res4, the feature map
MAP_CHANNELS = 1024


class ConvNorm(nn.Conv2d):
    """A convolution that keeps the map's size but for its stride, and its batch norm until that is folded."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False)
        self.norm: nn.Module | None = FrozenBatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        return x if self.norm is None else self.norm(x)


class CaffeStem(nn.Module):
    """ResNet's first convolution and pooling, as in Caffe.

    Caffe's pooling has no padding and rounds up, which shifts the map by a pixel against detectron2's.
    """

    def __init__(self, conv1: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv1

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.max_pool2d(self.conv1(pixels).relu_(), 3, 2, ceil_mode=True)


class Bottleneck(nn.Module):
    """A residual block of three convolutions, of which the middle one is a quarter as wide as the output."""

    def __init__(self, inputs: int, outputs: int, stride: int, dilation: int) -> None:
        super().__init__()
        width = outputs // 4
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()
        self.conv1 = ConvNorm(inputs, width, 1, stride)
        self.conv2 = ConvNorm(width, width, 3, dilation=dilation)
        self.conv3 = ConvNorm(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.conv3(self.conv2(self.conv1(x).relu_()).relu_())
        return residual.add_(self.shortcut(x)).relu_()


def resnet_stage(blocks: int, inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    """Bottleneck blocks, of which the first changes the width and takes the stride."""
    first = Bottleneck(inputs, outputs, stride, dilation)
    return nn.Sequential(first, *(Bottleneck(outputs, outputs, 1, dilation) for _ in range(blocks - 1)))


class Backbone(nn.Module):
    """The stages up to res4. The last stage, res5, runs on each box instead."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = CaffeStem(ConvNorm(3, 64, 7, stride=2))
        self.res2 = resnet_stage(3, 64, 256)
        self.res3 = resnet_stage(4, 256, 512, stride=2)
        self.res4 = resnet_stage(23, 512, MAP_CHANNELS, stride=2)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        return {"res4": self.res4(self.res3(self.res2(self.stem(pixels))))}
