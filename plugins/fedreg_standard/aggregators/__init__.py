"""The built-in aggregators."""

from fedreg_standard.aggregators import averages, distances, dp, fltrust

BY_NAME = {
    "mean": averages.WeightedMean,
    "median": averages.Median,
    "trimmed-mean": averages.TrimmedMean,
    "krum": distances.Krum,
    "geometric-median": distances.GeometricMedian,
    "centered-clip": distances.CenteredClip,
    "bulyan": distances.Bulyan,
    "fltrust": fltrust.FLTrust,
    "clip": averages.ClippedMean,
    "dp": dp.PrivateMean,
    "adaptive-dp": dp.AdaptivePrivateMean,
}
