# Teaches a small chat model a shop's answers, with LoRA.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: shop-assistant
spec:
  task: sft
  model:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: {rank: 16}
  data:
    train: conversations.jsonl
  training: {epochs: 4, batchSize: 4, learningRate: 1e-3}
