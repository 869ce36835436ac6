# One L4, at low priority in a team's queue. A second pod would make this job slower: the two would take
# longer to exchange BERT's gradient than to compute it.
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
  compute: {accelerator: nvidia-l4}
  queue: {name: default, priority: low}
  output: pvc://team-storage/runs
