"""The built-in aggregators."""

from fedreg_standard.aggregators import (
    adaptive_dp,
    bulyan,
    centered_clip,
    coordinatewise,
    dp,
    geometric_median,
    krum,
    mean,
)

BY_NAME = {
    "mean": mean.WeightedMean,
    "median": coordinatewise.Median,
    "trimmed-mean": coordinatewise.TrimmedMean,
    "krum": krum.Krum,
    "geometric-median": geometric_median.GeometricMedian,
    "centered-clip": centered_clip.CenteredClip,
    "bulyan": bulyan.Bulyan,
    "clip": mean.ClippedMean,
    "dp": dp.PrivateMean,
    "adaptive-dp": adaptive_dp.AdaptivePrivateMean,
}
