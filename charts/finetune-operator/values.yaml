# The two images, built from the project's Dockerfile and pushed to your registry.
images:
  operator: finetune-operator:0.1.0
  workloads: finetune-workloads:0.1.0
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in the operator's namespace and in each job's.
  pullSecrets: []

# For jobs that do not say.
defaults:
  # gs://bucket/path, s3://bucket/path or pvc://claim/path. A claim is looked up in each job's own namespace.
  output: ""
  # A Kueue LocalQueue.
  queue: default

jobs:
  # The service account of the jobs' pods, in each job's namespace. It needs no Kubernetes permission.
  # With Workload Identity, it is the one to give access to buckets.
  serviceAccount: default
  # The node label that spec.compute.accelerator is a value of.
  acceleratorLabel: cloud.google.com/gke-accelerator
  # For every job's pods. Those with GPUs also tolerate nvidia.com/gpu.
  tolerations: []
  # Seconds between a running job's reports, and so between writes of its status.
  reportSeconds: 10
  # Seconds that a job waits in the queue before a CPU pod checks its data, model and output.
  checkAfterSeconds: 60
  # How many such pods may exist at once, over all namespaces.
  maxInspectors: 4

operator:
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
