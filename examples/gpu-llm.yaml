# A 7B model with QLoRA on two L4s, from and to Cloud Storage. The Secret `hub` holds HF_TOKEN.
# More workers pay here, since they exchange only the adapter's gradient, once in a long step.
apiVersion: finetune.dev/v1alpha1
kind: FineTuneJob
metadata:
  name: shop-assistant
spec:
  task: sft
  model:
    name: Qwen/Qwen2.5-7B-Instruct
    lora: {rank: 16, quantize: true}
  data:
    train: gs://team-data/conversations/*.jsonl.gz
  training: {epochs: 2, batchSize: 16}
  compute: {workers: 2, accelerator: nvidia-l4, memory: 24Gi, disk: 80Gi}
  output: gs://team-models/runs
  publish: {repo: my-team/shop-assistant}
  secrets: [hub]
