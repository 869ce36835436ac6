"""One class for each text, or for each pair of texts."""

from finetune_runtime.tasks.common.classifier import Classifier
from finetune_runtime.tasks.common.text_predictor import TextPredictor


class TextClassification(Classifier, TextPredictor):
    pass
