# Teaches DistilGPT2 to write like the support desk's customers.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: customer-voice
spec:
  task: causal-lm
  model:
    name: distilbert/distilgpt2
  data:
    train: ../support-intents/train.csv    # the column `text`; a .txt file or a folder of them works too
    validation: ../support-intents/dev.csv
  training: {epochs: 2, batchSize: 4, maxLength: 64}
