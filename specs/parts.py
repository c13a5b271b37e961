"""What several families are made of."""

from dataclasses import dataclass

from weightport.ir import Layer, Tensor, activation, add, block, node, normalisation, ops, rescale
from weightport.ir.shapes import known

relu, tanh, softmax = activation("relu"), activation("tanh"), activation("softmax")
nothing = Layer()


@dataclass(frozen=True)
class Flavour:
    """What sets one publisher's version of a network apart. A family adds its own fields to these."""

    epsilon: float = 1e-3
    momentum: float = 0.99
    scale: bool = True
    output: Layer = softmax  # Keras' classifiers give probabilities and torchvision's give logits

    def norm(self, name: str | None = None) -> Layer:
        return normalisation(self.epsilon, self.momentum, scale=self.scale, name=name)


def channels(x: Tensor) -> int:
    return known(x.shape[-1:])[0]


def standard_to_signed() -> Layer:
    """From input standardised with ImageNet's mean and deviation to the range -1..1."""
    return rescale([0.458, 0.448, 0.45], [-0.03, -0.088, -0.188])


@block
def local_response_norm(x: Tensor, size: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75) -> Tensor:
    """`x / (k + alpha * s) ** beta`, where `s` sums the squares of `size` neighbouring channels."""
    margins = ((0, 0), (0, 0), (0, 0), (size // 2, (size - 1) // 2))
    squares = node(ops.Pad(margins, "constant", 0.0), x | activation("square"), name="squares")
    shifted = [node(ops.Index((*[ops.WHOLE] * 3, (i, i + channels(x), 1))), squares) for i in range(size)]
    divisor = node(ops.Elementwise("power"), add(shifted) | rescale(alpha, k), beta)
    return node(ops.Elementwise("divide"), x, divisor)
