"""The built-in aggregators."""

from fedreg_standard.aggregators import coordinatewise, distances, dp, mean

BY_NAME = {
    "mean": mean.WeightedMean,
    "median": coordinatewise.Median,
    "trimmed-mean": coordinatewise.TrimmedMean,
    "krum": distances.Krum,
    "geometric-median": distances.GeometricMedian,
    "centered-clip": distances.CenteredClip,
    "bulyan": distances.Bulyan,
    "clip": mean.ClippedMean,
    "dp": dp.PrivateMean,
    "adaptive-dp": dp.AdaptivePrivateMean,
}
