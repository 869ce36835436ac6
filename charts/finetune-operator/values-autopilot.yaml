# A team with L4 GPUs on GKE Autopilot, which has no node pools. docs/gke.md says what its jobs must set.
teams:
  - namespace: team-a

jobs:
  serviceAccount: finetune
  # Autopilot evicts a pod past its request, 1Gi by default. This is the most for a pod without a GPU.
  helperDisk: 10Gi

flavors:
  cpu: {}
  l4:
    nodeLabels:
      cloud.google.com/gke-accelerator: nvidia-l4
      cloud.google.com/gke-gpu-driver-version: latest
    nodeTaints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]

queues:
  default:
    quotas:
      - {flavor: cpu, cpu: 8, memory: 32Gi, gpus: 0}
      - {flavor: l4, cpu: 24, memory: 96Gi, gpus: 4}

priorities: {low: -100, high: 1000}

monitoring:
  gke: true
