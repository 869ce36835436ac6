apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: support-intents
spec:
  task: text-classification
  model:
    name: sentence-transformers/all-MiniLM-L6-v2
  data:
    train: train.csv
    validation: dev.csv
    columns: {text: text, label: category}
  training: {epochs: 8, batchSize: 16, learningRate: 2e-4}
