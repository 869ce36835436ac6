# A team with L4 GPUs on GKE, on demand, spot and by queued provisioning. docs/gke.md makes the node pools.
teams:
  - namespace: team-a

jobs:
  serviceAccount: finetune
  spotSelector: {cloud.google.com/gke-provisioning: spot}

flavors:
  cpu:
    nodeLabels: {cloud.google.com/gke-provisioning: standard}
  l4:
    nodeLabels:
      cloud.google.com/gke-accelerator: nvidia-l4
      cloud.google.com/gke-nodepool: l4
      cloud.google.com/gke-provisioning: standard
    nodeTaints: &gpu [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
  l4-spot:
    nodeLabels:
      cloud.google.com/gke-accelerator: nvidia-l4
      cloud.google.com/gke-nodepool: l4-spot
      cloud.google.com/gke-provisioning: spot
    nodeTaints: *gpu
  l4-flex:
    nodeLabels: {cloud.google.com/gke-accelerator: nvidia-l4, cloud.google.com/gke-nodepool: l4-flex}
    nodeTaints: *gpu
    tolerations: [{key: cloud.google.com/gke-queued, operator: Exists, effect: NoSchedule}]

queues:
  default:
    quotas:
      - {flavor: cpu, cpu: 8, memory: 32Gi, gpus: 0}
      - {flavor: l4, cpu: 24, memory: 96Gi, gpus: 4}
  spot:
    quotas:
      - {flavor: l4-spot, cpu: 48, memory: 192Gi, gpus: 8}
  flex:
    queuedProvisioning: true
    quotas:
      - {flavor: l4-flex, cpu: 96, memory: 384Gi, gpus: 16}

priorities: {low: -100, high: 1000}

monitoring:
  gke: true
