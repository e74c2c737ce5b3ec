"""The built-in tasks."""

from fedreg_standard.tasks import (
    classification,
    digits,
    fashion_mnist,
    gaussian_mixture,
    generation,
    movielens,
    ratings,
    synthetic_ratings,
)

BY_NAME = {
    "classification": classification.Classification,
    "digits": digits.Digits,
    "fashion-mnist": fashion_mnist.FashionMNIST,
    "ratings": ratings.Ratings,
    "synthetic-ratings": synthetic_ratings.SyntheticRatings,
    "movielens-small": movielens.MovieLensSmall,
    "movielens-100k": movielens.MovieLens100K,
    "movielens-1m": movielens.MovieLens1M,
    "generation": generation.Generation,
    "gaussian-mixture": gaussian_mixture.GaussianMixture,
    "digits-gan": digits.DigitsGan,
    "fashion-mnist-gan": fashion_mnist.FashionMNISTGan,
}
