apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: released
spec:
  checkpoint:
    keep: 1
  data:
    train: train.csv
    validation: dev.csv
  model:
    name: ./model
  task: text-classification
  training:
    batchSize: 16
    learningRate: 0.003
    maxSteps: 200
    precision: fp32
    validateEverySteps: 50
