from torch import nn


def net(input_shape, classes):
    return nn.Sequential(nn.Linear(input_shape[0], 3), nn.Tanh(), nn.Linear(3, classes))
