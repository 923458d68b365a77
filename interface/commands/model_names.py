"""The values of --model that name a classifier. This module imports nothing slow."""

CLASSIFIERS = {
    "naive-bayes": None,
    "gaussian-full": "full",
    "gaussian-shared": "shared",
    "gaussian-diagonal": "diagonal",
}


CLASSIFIER_MODELS = ("auto", *CLASSIFIERS)
