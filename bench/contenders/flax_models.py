"""The workloads' models as a user writes them in Flax, with nothing of fedreg's in them."""

from flax import linen as nn


class Cnn(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(32, (3, 3), padding="VALID", name="conv0")(x))
        x = nn.relu(nn.Conv(64, (3, 3), padding="VALID", name="conv1")(x))
        x = nn.max_pool(x, (2, 2), (2, 2)).reshape(len(x), -1)
        return nn.Dense(10, name="dense1")(nn.relu(nn.Dense(128, name="dense0")(x)))


class ResNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        def normed(x, name, width, size=3, stride=1):
            conv = nn.Conv(width, (size, size), stride, size // 2, use_bias=False, name=name)
            return nn.GroupNorm(2, epsilon=1e-5, name=f"{name}_norm")(conv(x))

        x = nn.relu(normed(x, "stem", 16))
        for block, (width, stride) in enumerate([(16, 1), (32, 2), (64, 2)]):
            y = nn.relu(normed(x, f"block{block}a", width, stride=stride))
            y = normed(y, f"block{block}b", width)
            x = nn.relu(
                y + (x if stride == 1 else normed(x, f"block{block}skip", width, 1, stride))
            )
        return nn.Dense(10, name="dense0")(x.mean(axis=(1, 2)))


def cnn():
    return Cnn()


def resnet():
    return ResNet()
