apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: lightning
spec:
  task: custom
  custom:
    source: ..  # holds the data too
    script: lightning/train.py
    args: [support-intents/train.csv, support-intents/dev.csv, --label, category]
    pip: [lightning]
