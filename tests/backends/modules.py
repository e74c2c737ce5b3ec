"""The kinds of PyTorch module that papers use, in small."""

import torch
from torch import nn

CLASSES, VOCABULARY = 7, 7


def mlp():
    hidden = nn.Linear(16 * 16 * 3, 20), nn.BatchNorm1d(20), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(20, CLASSES))


def normed(channels, filters, size=3, stride=1, groups=1, then=nn.Identity):
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters), then(inplace=True))


class Block(nn.Module):
    def __init__(self, channels, filters):
        super().__init__()
        stride = 1 + (channels != filters)
        self.first = normed(channels, filters, 3, stride, then=nn.ReLU)
        self.second = normed(filters, filters)
        self.skip = normed(channels, filters, 1, 2) if stride == 2 else nn.Identity()

    def forward(self, x):
        y = self.second(self.first(x))
        y += self.skip(x)
        return y.relu_()


def pooled(width):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES)


def resnet():
    widths = [4, 8, 8]  # The middle block has a projection.
    blocks = map(Block, [4, *widths], widths)
    stem = normed(3, 4, 7, then=nn.ReLU), nn.MaxPool2d(3, 1, 1)
    return nn.Sequential(*stem, *blocks, *pooled(widths[-1]))


class Inverted(nn.Module):
    def __init__(self, width, stride):
        super().__init__()
        wide = 3 * width
        self.grow = normed(width, wide, 1, then=nn.ReLU6)
        self.depthwise = normed(wide, wide, 3, stride, wide, nn.Hardswish)
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1), nn.Hardsigmoid()
        )
        self.shrink = normed(wide, width, 1)

    def forward(self, x):
        y = self.depthwise(self.grow(x))
        y = self.shrink(y * self.gate(y))
        return x + y if x.shape == y.shape else y


def mobilenet():
    return nn.Sequential(
        normed(3, 8, 3, 2, then=nn.SiLU), Inverted(8, 1), Inverted(8, 2), *pooled(8)
    )


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, 8, 4, 4), nn.Linear(8, CLASSES)
        self.token, self.places = (
            nn.Parameter(torch.zeros(1, 1, 8)),
            nn.Parameter(torch.randn(17, 8)),
        )
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
        self.body = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False)

    def forward(self, x):
        x = torch.cat([self.token.expand(len(x), -1, -1), self.patches(x).flatten(2).mT], 1)
        return self.head(self.body(x + self.places)[:, 0])


class Lstm(nn.Module):
    """It predicts the next token with its embedding."""

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(VOCABULARY, 5, 0), nn.Linear(5, VOCABULARY)
        self.lstm, self.out.weight = nn.LSTM(5, 5, 2, batch_first=True), self.embed.weight

    def forward(self, ids):
        return self.out(self.lstm(self.embed(ids))[0])


def with_lora(kind, **options):
    import peft
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    labels = {"vocab_size": VOCABULARY, "num_labels": CLASSES, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **sizes, **labels, **options)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    adapters = peft.LoraConfig(task_type="SEQ_CLS", r=2, fan_in_fan_out=kind == "gpt2")
    return peft.get_peft_model(model, adapters)


def bert():
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    return with_lora("bert", intermediate_size=16, **rates)


def gpt2():
    return with_lora("gpt2", resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
