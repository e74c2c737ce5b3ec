"""The built-in aggregators."""

from fedreg_standard.aggregators import clip, coordinatewise, dp, krum, mean, quantize

BY_NAME = {
    "mean": mean.WeightedMean,
    "median": coordinatewise.Median,
    "trimmed-mean": coordinatewise.TrimmedMean,
    "krum": krum.Krum,
    "clip": clip.ClippedMean,
    "quantize": quantize.QuantizedMean,
    "dp": dp.PrivateMean,
}
