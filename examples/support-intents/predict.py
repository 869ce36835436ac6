"""Tries an exported model on a few new messages, with transformers alone."""

import sys

from transformers import pipeline
from transformers.utils.logging import disable_progress_bar

MESSAGES = [
    "You billed my card two times this month",
    "It's been ten days and no sign of the package",
    "The blender started smoking and now it's dead",
    "I can't get past the sign-in screen",
]

disable_progress_bar()
classify = pipeline("text-classification", model=sys.argv[1])
print("Predictions:")
for message, prediction in zip(MESSAGES, classify(MESSAGES), strict=True):
    print(f"  {prediction['label']:<22}{message}")
