# The two images, built from the project's Dockerfile and pushed to your registry.
images:
  # Also for the small pods that jobs start beside training, so each team's namespace must be able to pull it.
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

# Limits the operator, and its permissions, to these namespaces. By default it serves all.
watchNamespaces: []

# Each gets its namespace, a LocalQueue for each of `queues`, one for our small pods, and the jobs' service account.
teams: []
#  - namespace: team-a
#    # Who may run jobs, and who may see them: the subjects of a RoleBinding.
#    editors: [{kind: Group, name: team-a@example.com}]
#    viewers: []
#    serviceAccountAnnotations: {}

# Kueue's objects. They and the teams' are kept by `helm uninstall`, since jobs depend on them.
# ResourceFlavors by name, each a spec. Give each its nodes' taints, or it admits pods that cannot run there.
flavors: {}
# Topologies by name, each a list of node labels from the widest to the narrowest. A flavor names its own.
topologies: {}
# ClusterQueues by name. A team's LocalQueue has the same name.
queues: {}
#  default:
#    # By flavor, in the order in which they are tried.
#    quotas:
#      - {flavor: l4, cpu: 32, memory: 128Gi, gpus: 4, disk: 1Ti}
#    # GKE's queued provisioning (flex-start): nodes are made once there are enough for the whole job.
#    queuedProvisioning: false
#    cohort: ""
# WorkloadPriorityClasses by name, each a number. A job evicts those of a lower one.
priorities: {}

jobs:
  # The service account of the jobs' pods, in each job's namespace. It needs no Kubernetes permission.
  # With Workload Identity, it is the one to give access to buckets.
  serviceAccount: default
  # The node label that spec.compute.accelerator is a value of.
  acceleratorLabel: cloud.google.com/gke-accelerator
  # The node label, and the taint if there is one, of spot nodes. Its value is "true".
  spotLabel: cloud.google.com/gke-spot
  # More node labels that spot jobs ask for. Kueue keeps a job off a flavor only by a label that both have.
  spotSelector: {}
  # Seconds that an admitted job waits for nodes before it gives its quota back and is queued again later.
  nodeWaitSeconds: 900
  # For every job's pods. Those with GPUs also tolerate nvidia.com/gpu.
  tolerations: []
  # A ReadWriteMany claim, in each job's namespace, that keeps the Hub's models between jobs.
  cacheClaim: ""
  # Merged into every training pod's template, before the job's own. Unlike that, it may hold anything.
  podTemplate: {}
  # Seconds between a running job's reports, and so between writes of its status.
  reportSeconds: 10
  # Seconds that a job waits in the queue before a CPU pod checks its data, model and output.
  checkAfterSeconds: 60
  # How many such pods may exist at once, over all namespaces.
  maxInspectors: 4
  # The same for the pods through which the command line reads logs and models.
  maxFilePods: 32
  # The local disk that each of those two kinds of pod requests. By default they request none.
  helperDisk: ""

# One for each job: only its own pods reach its pods, and KubeRay its dashboard.
networkPolicy:
  enabled: true
  # More peers that may reach the dashboard, such as the ipBlock of a control plane that hosts KubeRay.
  alsoAllow: []

kuberay:
  # Where its operator runs. By default Helm looks for the Deployment kuberay-operator, or takes ray-system.
  namespace: ""

# An admission policy that lets finetune-editor port-forward only to the pods that serve a job's files.
limitPortForward: true

# Who may read what `finetune queues` and `doctor` need outside a namespace: a ClusterQueue by its name, the
# operator's Lease, and the Deployments of Kueue and KubeRay.
clusterReaders:
  - {kind: Group, name: system:authenticated}

operator:
  # One acts, and the others stand by.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

monitoring:
  # For the Prometheus Operator: a ServiceMonitor, and a PrometheusRule with the alerts.
  prometheusOperator: false
  # For Google Cloud's managed Prometheus: a PodMonitoring, and Rules with the alerts.
  gke: false
  # A ConfigMap that Grafana's sidecar loads.
  grafanaDashboard: false
  # For the three of them, to be found by their selectors.
  labels: {}
