"""The built-in tasks."""

from fedreg_standard.tasks import (
    cifar10,
    digits,
    emnist,
    fashion_mnist,
    generation,
    heart_disease,
    movielens,
    ratings,
    shakespeare,
    user_data,
)

BY_NAME = {
    "classification": user_data.Classification,
    "regression": user_data.Regression,
    "digits": digits.Digits,
    "mnist": fashion_mnist.MNIST,
    "fashion-mnist": fashion_mnist.FashionMNIST,
    "emnist": emnist.EMNIST,
    "cifar10": cifar10.Cifar10,
    "heart-disease": heart_disease.HeartDisease,
    "text": user_data.Text,
    "shakespeare": shakespeare.Shakespeare,
    "ratings": ratings.Ratings,
    "synthetic-ratings": ratings.SyntheticRatings,
    "movielens-small": movielens.MovieLensSmall,
    "movielens-100k": movielens.MovieLens100K,
    "movielens-1m": movielens.MovieLens1M,
    "generation": user_data.Generation,
    "gaussian-mixture": generation.GaussianMixture,
    "digits-gan": digits.DigitsGan,
    "fashion-mnist-gan": fashion_mnist.FashionMNISTGan,
    "emnist-gan": emnist.EMNISTGan,
}
