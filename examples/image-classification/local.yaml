# Gives ResNet-50 a new head for three shapes, from a folder for each.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: shapes
spec:
  task: image-classification
  model:
    name: microsoft/resnet-50
  data:
    train: shapes
    holdout: 0.25
  training: {epochs: 4, batchSize: 6, learningRate: 3e-4, augmentation: crop-and-flip}
