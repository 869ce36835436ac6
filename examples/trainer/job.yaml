apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: trainer
spec:
  task: custom
  custom:
    script: train.py
    args: [../support-intents/train.csv]
