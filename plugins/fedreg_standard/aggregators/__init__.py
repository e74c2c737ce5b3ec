"""The built-in aggregators."""

from fedreg_standard.aggregators import coordinatewise, dp, krum, mean, quantize

BY_NAME = {
    "mean": mean.WeightedMean,
    "median": coordinatewise.Median,
    "trimmed-mean": coordinatewise.TrimmedMean,
    "krum": krum.Krum,
    "clip": mean.ClippedMean,
    "quantize": quantize.QuantizedMean,
    "dp": dp.PrivateMean,
}
