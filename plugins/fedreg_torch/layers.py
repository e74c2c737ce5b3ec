"""The built-in models' layers in PyTorch."""

from collections.abc import Sequence

import torch
from torch.nn import functional

from fedreg.protocol import Array, Context, Tensors
from fedreg_standard.models import in_framework
from fedreg_standard.models import layers as declared
from fedreg_torch import autodiff, precision, randomness
from fedreg_torch.batch_forms import breaks_with_channels_last


class TorchLayers(declared.Layered):
    has_usual_loss = True

    def run(
        self,
        ctx: Context,
        layers: Sequence[declared.Layer],
        weights: Tensors,
        x: Array,
        seed: Array = None,
    ) -> Array:
        with precision.autocast(ctx.precision, x.device):
            for index, layer in enumerate(layers):
                match layer:
                    case declared.Dense(name):
                        x = x if x.ndim == 2 else x.reshape(len(x), -1)
                        x = torch.addmm(weights[f"{name}/bias"], x, weights[f"{name}/kernel"])
                    case declared.Conv(name, _, _, stride, padding):
                        kernel = weights[f"{name}/kernel"].permute(3, 2, 0, 1)
                        bias = weights.get(f"{name}/bias")
                        if breaks_with_channels_last(kernel, stride) and not padding:
                            x, stride = x[:, ::stride, ::stride], 1
                        x = _last(functional.conv2d(_first(x), kernel, bias, stride, padding))
                    case declared.MaxPool():
                        x = _last(functional.max_pool2d(_first(x), 2))
                    case declared.Relu(leak):
                        x = functional.leaky_relu(x, leak) if leak else torch.relu(x)
                    case declared.Sigmoid():
                        x = torch.sigmoid(x)
                    case declared.Reshape(shape):
                        x = x.reshape(-1, *shape)
                    case declared.DepthToSpace():
                        count, height, width, _ = x.shape
                        squares = x.reshape(count, height, width, 2, 2, -1).transpose(2, 3)
                        x = squares.reshape(count, 2 * height, 2 * width, -1)
                    case declared.Dropout(rate) if seed is not None:
                        x = randomness.dropout(x, rate, seed, index)
                    case declared.GroupNorm(name, groups) if declared.held(ctx, name) is None:
                        scale, bias = weights[f"{name}/scale"], weights[f"{name}/bias"]
                        x = _first(x).contiguous() if autodiff.is_vectorizing.get() else _first(x)
                        x = _last(functional.group_norm(x, groups, scale, bias, declared.EPSILON))
                    case declared.Lstm(name):
                        x = _lstm(x, *(weights[f"{name}/{each}"] for each in declared.LSTM_WEIGHTS))
                    case _:
                        x = self.run_portably(ctx, layer, weights, x)
        return x.float() if ctx.precision == "bfloat16" else x

    def loss(self, ctx: Context, outputs: Array, batch: Tensors) -> Array:
        if not ctx.data.classes:
            return super().loss(ctx, outputs, batch)
        # The default loss, as one operation: a small step's time goes mostly to dispatching them.
        logits = outputs.mT if ctx.data.has_token_labels else outputs
        return functional.cross_entropy(
            logits, batch["y"].long(), ignore_index=-1, reduction="none"
        )


MODELS = in_framework(TorchLayers)


def _first(x: Array) -> Array:
    """Only the strides change, and PyTorch's convolutions are fast on such tensors."""
    return x.permute(0, 3, 1, 2)


def _last(x: Array) -> Array:
    return x.permute(0, 2, 3, 1)


def _lstm(x: Array, kernel: Array, recurrent: Array, bias: Array) -> Array:
    state = x.new_zeros((len(x), len(recurrent)))
    if not autodiff.is_vectorizing.get():
        weights = kernel.T.contiguous(), recurrent.T.contiguous(), bias, torch.zeros_like(bias)
        how = {"has_biases": True, "num_layers": 1, "dropout": 0.0, "bidirectional": False}
        states = state[None], state[None]
        return torch.lstm(x, states, weights, train=True, batch_first=True, **how)[0]
    outputs, cell = [], state
    for inputs in (x @ kernel + bias).unbind(1):
        gates = (inputs + state @ recurrent).chunk(4, 1)
        state, cell = declared.lstm_step(torch, torch.sigmoid, gates, cell)
        outputs.append(state)
    return torch.stack(outputs, 1)
