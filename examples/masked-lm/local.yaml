# Adapts DistilBERT to the support desk's words, before it is trained to classify them.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: support-words
spec:
  task: masked-lm
  model:
    name: distilbert/distilbert-base-uncased
  data:
    train: ../support-intents/train.csv
    validation: ../support-intents/dev.csv
  training: {epochs: 10, batchSize: 8, maxLength: 64, earlyStoppingPatience: 2}
