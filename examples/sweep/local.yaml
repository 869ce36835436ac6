apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: intents-sweep
spec:
  task: text-classification
  model: {name: sentence-transformers/all-MiniLM-L6-v2}
  data:
    train: ../support-intents/train.csv
    validation: ../support-intents/dev.csv
    columns: {label: category}
  training: {epochs: 4, batchSize: 16}
  sweep:
    logUniform: {training.learningRate: [1e-5, 1e-3]}
    choice: {training.schedule: [linear, cosine]}
    samples: 6
    metric: loss
    asha: {reductionFactor: 2}
