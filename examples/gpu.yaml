# Two pods with one L4 each, at low priority in a team's queue.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: support-intents-bert
spec:
  task: text-classification
  model:
    name: google-bert/bert-base-cased
  data:
    train: pvc://team-storage/intents/train.csv
    validation: pvc://team-storage/intents/dev.csv
    columns: {text: text, label: category}
  training: {epochs: 3, batchSize: 32, learningRate: 2e-5, maxLength: 128}
  compute: {workers: 2, gpusPerWorker: 1, accelerator: nvidia-l4}
  queue: {name: default, priority: low}
  output: pvc://team-storage/runs
