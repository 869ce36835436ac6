apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: trainer
spec:
  task: custom
  custom:
    source: ..  # holds the data too
    script: trainer/train.py
    args: [support-intents/train.csv]
