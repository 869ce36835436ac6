# Generated from api/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: finetunejobs.finetune.dev
spec:
  group: finetune.dev
  scope: Namespaced
  names:
    kind: FineTuneJob
    plural: finetunejobs
    singular: finetunejob
    shortNames:
    - ftj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Queue
      type: string
      jsonPath: .status.queue
    - name: Progress
      type: string
      jsonPath: .status.progress.summary
    - name: Loss
      type: number
      jsonPath: .status.progress.loss
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Position
      type: integer
      jsonPath: .status.queuePosition
      priority: 1
    - name: Preemptions
      type: integer
      jsonPath: .status.preemptions
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: 'Fine-tunes a model: waits in a Kueue queue, trains on Ray, and leaves the model in storage.'
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              task:
                description: What the model learns to do.
                type: string
                enum:
                - text-classification
              model:
                properties:
                  name:
                    description: 'A Hugging Face Hub name such as google-bert/bert-base-cased, or a folder: pvc://claim/path
                      on a cluster, a path when run locally.'
                    maxLength: 1024
                    pattern: ^(pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(/.*)?|([^:]|:+[^:/]|:+/[^:/])+)$
                    type: string
                  revision:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: A branch, tag or commit on the Hub. It is pinned to a commit when the job first
                      starts.
                  trustRemoteCode:
                    description: Whether to run Python code that comes with the model.
                    type: boolean
                    default: false
                required:
                - name
                type: object
                description: The model to start from.
              data:
                properties:
                  train:
                    description: 'The training rows: a .csv, .tsv, .jsonl or .parquet file. pvc://claim/path on
                      a cluster; a path, relative to the manifest, when run locally.'
                    maxLength: 1024
                    pattern: ^(pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(/.*)?|([^:]|:+[^:/]|:+/[^:/])+)$
                    type: string
                  validation:
                    maxLength: 1024
                    pattern: ^(pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(/.*)?|([^:]|:+[^:/]|:+/[^:/])+)$
                    type: string
                    description: The rows that the model is scored on. Without them, a share of the training rows
                      is held out.
                  holdout:
                    description: The share of each class that is held out, chosen by the seed, when there is no
                      validation file.
                    exclusiveMinimum: true
                    maximum: 0.5
                    type: number
                    default: 0.1
                    minimum: 0
                  columns:
                    properties:
                      text:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: The text to classify.
                        x-kubernetes-int-or-string: true
                        default: text
                      textPair:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: A second text, when a pair is classified.
                        x-kubernetes-int-or-string: true
                      label:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'The class: a name or a number.'
                        x-kubernetes-int-or-string: true
                        default: label
                    type: object
                    description: 'Which columns to read: by name, or by number, from 1, in a file without a header.'
                    x-kubernetes-validations:
                    - rule: (type(self.text) == int) == (type(self.label) == int) && (!has(self.textPair) || (type(self.textPair)
                        == int) == (type(self.text) == int))
                      message: give every column by name, or every column by number for a file without a header
                    default:
                      text: text
                      label: label
                required:
                - train
                type: object
                description: The rows to learn from.
              training:
                properties:
                  epochs:
                    maximum: 10000
                    minimum: 1
                    type: integer
                    description: Passes over the training rows. 3 unless maxSteps is set.
                  maxSteps:
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    description: Optimizer steps to take, instead of a number of epochs.
                  batchSize:
                    description: Rows in one optimizer step, over all workers together.
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    default: 32
                  microBatchSize:
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    description: The most rows that one GPU takes at a time; gradients accumulate until the batch
                      is complete. By default a GPU takes its whole share, and halves that whenever it runs out
                      of memory.
                  learningRate:
                    description: AdamW's learning rate at the end of the warm-up.
                    exclusiveMinimum: true
                    type: number
                    default: 5.0e-05
                    minimum: 0
                  schedule:
                    description: How the learning rate falls after the warm-up.
                    enum:
                    - linear
                    - cosine
                    - constant
                    type: string
                    default: linear
                  warmupRatio:
                    description: The share of steps over which the learning rate rises from zero.
                    maximum: 1
                    minimum: 0
                    type: number
                    default: 0.06
                  weightDecay:
                    description: AdamW's weight decay. Biases and normalisation weights are exempt.
                    minimum: 0
                    type: number
                    default: 0.01
                  maxGradNorm:
                    description: The norm that gradients are clipped to. 0 turns clipping off.
                    minimum: 0
                    type: number
                    default: 1.0
                  maxLength:
                    maximum: 1000000
                    minimum: 8
                    type: integer
                    description: Tokens to keep of each row; longer rows are cut and counted. By default the model's
                      limit, or 512 if that is less. Rows are never padded to this length.
                  precision:
                    description: The arithmetic of the forward pass; weights stay in fp32. auto is bf16 where the
                      GPU or CPU has it, fp16 on older GPUs, and fp32 on other CPUs.
                    enum:
                    - auto
                    - bf16
                    - fp16
                    - fp32
                    type: string
                    default: auto
                  validateEverySteps:
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    description: Steps between validations. By default one epoch. The last step is always validated.
                  bestBy:
                    description: The validation metric that picks the exported model. The lower loss breaks a tie.
                    enum:
                    - accuracy
                    - f1
                    - matthews_correlation
                    - loss
                    type: string
                    default: accuracy
                  seed:
                    description: Decides the held-out rows, the order of rows, the new layers' first weights and
                      dropout.
                    exclusiveMaximum: true
                    minimum: 0
                    type: integer
                    default: 0
                    maximum: 4294967296
                type: object
                description: The optimizer and its schedule.
                x-kubernetes-validations:
                - rule: '!(has(self.epochs) && has(self.maxSteps))'
                  message: set epochs or maxSteps, not both
                default:
                  batchSize: 32
                  learningRate: 5.0e-05
                  schedule: linear
                  warmupRatio: 0.06
                  weightDecay: 0.01
                  maxGradNorm: 1.0
                  precision: auto
                  bestBy: accuracy
                  seed: 0
              compute:
                properties:
                  workers:
                    description: Pods that train together.
                    maximum: 256
                    minimum: 1
                    type: integer
                    default: 1
                  gpusPerWorker:
                    maximum: 16
                    minimum: 0
                    type: integer
                    description: GPUs in each pod. By default 1 if an accelerator is named, otherwise 0. A local
                      run uses the GPUs that it finds unless this is 0.
                  accelerator:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: 'The type of GPU, as the nodes'' label spells it: nvidia-l4, for example.'
                  cpu:
                    pattern: ^([1-9][0-9]{0,5}m|[1-9][0-9]{0,2}(\.[0-9]{1,3})?|0\.[1-9][0-9]{0,2})$
                    minimum: 1
                    description: Cores to request for each pod, such as 4 or 500m. By default 3 for each GPU, or
                      2 without any.
                    x-kubernetes-int-or-string: true
                  memory:
                    pattern: ^[1-9][0-9]{0,8}(\.[0-9]{1,3})?(Mi|Gi|Ti|M|G|T)$
                    type: string
                    description: Memory for each pod, such as 16Gi. By default 12Gi for each GPU, or 8Gi without
                      any.
                type: object
                description: The hardware. It changes how long the job takes, not what a batch is.
                x-kubernetes-validations:
                - rule: '!has(self.accelerator) || !has(self.gpusPerWorker) || self.gpusPerWorker > 0'
                  message: an accelerator needs gpusPerWorker of at least 1
                default:
                  workers: 1
              queue:
                properties:
                  name:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: A Kueue LocalQueue in the job's namespace. By default the one that the operator
                      was installed with.
                  priority:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: A Kueue WorkloadPriorityClass.
                type: object
                description: Where the job waits for quota. It can be changed while the job is Queued or Suspended.
                default: {}
              checkpoint:
                properties:
                  everySeconds:
                    description: Seconds of training between saves; 0 turns these off. A job also saves when it
                      is evicted and whenever validation finds a new best model.
                    maximum: 100000000
                    minimum: 0
                    type: integer
                    default: 300
                  everySteps:
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    description: Steps between saves, besides those by time.
                  keep:
                    description: How many of the latest checkpoints to keep. The best one is kept as well.
                    maximum: 1000
                    minimum: 1
                    type: integer
                    default: 2
                  graceSeconds:
                    description: The longest that an evicted job may take to save. Its pods go as soon as the save
                      is whole.
                    maximum: 3600
                    minimum: 1
                    type: integer
                    default: 300
                type: object
                description: When to save, and what to keep.
                default:
                  everySeconds: 300
                  keep: 2
                  graceSeconds: 300
              limits:
                properties:
                  retries:
                    description: How often to restart from the last checkpoint after a lost pod, a hang or another
                      passing fault. Preemption spends none of these.
                    maximum: 100
                    minimum: 0
                    type: integer
                    default: 5
                  runningSeconds:
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    description: The job saves and fails once it has held quota for this long, over all attempts.
                  startSeconds:
                    description: The longest that pods may take to start once admitted, and then workers to load
                      the model.
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    default: 1800
                  stallSeconds:
                    description: An attempt that makes no progress for this long is ended and retried.
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    default: 600
                type: object
                description: When to give up.
                default:
                  retries: 5
                  startSeconds: 1800
                  stallSeconds: 600
              output:
                maxLength: 1024
                pattern: ^(pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(/.*)?|([^:]|:+[^:/]|:+/[^:/])+)$
                type: string
                description: 'The folder that the job''s run folder is made in: pvc://claim/path on a cluster, by
                  default the one that the operator was installed with; a path when run locally, by default runs
                  beside the manifest.'
              resumeFrom:
                maxLength: 1024
                pattern: ^(pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(/.*)?|([^:]|:+[^:/]|:+/[^:/])+)$
                type: string
                description: 'Another run to continue: a FineTuneJob''s name, or its run folder. It is only read.
                  Its task, model, data and training must be this job''s, but for microBatchSize.'
              suspend:
                description: Set it to save and free the quota. Clear it to queue again and continue from the same
                  step.
                type: boolean
                default: false
              ttlSecondsAfterFinished:
                maximum: 100000000
                minimum: 0
                type: integer
                description: Deletes the FineTuneJob this long after it ends. Its output stays.
              image:
                maxLength: 512
                pattern: ^\S+$
                type: string
                description: An image built on the workloads image, to use instead of it.
              secrets:
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 16
                type: array
                description: Secrets whose keys become environment variables in the job's pods, such as HF_TOKEN.
            required:
            - task
            - model
            - data
            type: object
            description: What to train, on which data and with which hardware.
            x-kubernetes-validations:
            - rule: 'has(self.task) ? has(oldSelf.task) && self.task == oldSelf.task : !has(oldSelf.task)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .task
            - rule: 'has(self.model) ? has(oldSelf.model) && self.model == oldSelf.model : !has(oldSelf.model)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .model
            - rule: 'has(self.data) ? has(oldSelf.data) && self.data == oldSelf.data : !has(oldSelf.data)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .data
            - rule: 'has(self.training) ? has(oldSelf.training) && self.training == oldSelf.training : !has(oldSelf.training)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .training
            - rule: 'has(self.compute) ? has(oldSelf.compute) && self.compute == oldSelf.compute : !has(oldSelf.compute)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .compute
            - rule: 'has(self.checkpoint) ? has(oldSelf.checkpoint) && self.checkpoint == oldSelf.checkpoint : !has(oldSelf.checkpoint)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .checkpoint
            - rule: 'has(self.limits) ? has(oldSelf.limits) && self.limits == oldSelf.limits : !has(oldSelf.limits)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .limits
            - rule: 'has(self.output) ? has(oldSelf.output) && self.output == oldSelf.output : !has(oldSelf.output)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .output
            - rule: 'has(self.resumeFrom) ? has(oldSelf.resumeFrom) && self.resumeFrom == oldSelf.resumeFrom : !has(oldSelf.resumeFrom)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .resumeFrom
            - rule: 'has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .image
            - rule: 'has(self.secrets) ? has(oldSelf.secrets) && self.secrets == oldSelf.secrets : !has(oldSelf.secrets)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .secrets
          status:
            properties:
              phase:
                enum:
                - Queued
                - Starting
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
                description: Queued, Starting, Running, Suspended, Succeeded or Failed. The last two are final.
              reason:
                maxLength: 64
                type: string
                description: Why the job is in this phase, in one word.
              message:
                maxLength: 1000
                type: string
                description: Why the job is in this phase, and what to do about it.
              phaseTime:
                format: date-time
                type: string
                description: When the job entered this phase.
              observedGeneration:
                type: integer
                description: The generation of the spec that this status describes.
              conditions:
                description: Standard conditions, for `kubectl wait`.
                items:
                  properties:
                    type:
                      description: Admitted, Running, Suspended, Succeeded, Failed or Checked.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why it last changed, in one word.
                      maxLength: 64
                      type: string
                    message:
                      description: Why it last changed, in a sentence.
                      maxLength: 1000
                      type: string
                    lastTransitionTime:
                      description: When it last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      type: integer
                      description: The generation of the spec that it describes.
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              queue:
                type: string
                description: The LocalQueue that the job is in.
              queuePosition:
                type: integer
                description: 1 for the next in line in the ClusterQueue. Shown for the first 100 of a LocalQueue.
              progress:
                properties:
                  step:
                    description: Optimizer steps taken.
                    type: integer
                  totalSteps:
                    description: Optimizer steps in the whole job.
                    type: integer
                  epoch:
                    description: Passes over the training rows so far.
                    type: number
                  loss:
                    type: number
                    description: The mean training loss of the last 20 steps.
                  secondsLeft:
                    type: integer
                    description: An estimate, from this attempt's pace.
                  microBatchSize:
                    type: integer
                    description: 'Set when a GPU ran out of memory: the rows that each now takes at a time.'
                  summary:
                    description: The step and the total, as `kubectl get` shows them.
                    maxLength: 64
                    type: string
                required:
                - step
                - totalSteps
                - epoch
                type: object
                description: How far training has come.
              checkpoint:
                properties:
                  step:
                    description: The step that the job would continue from.
                    type: integer
                  time:
                    description: When it was saved.
                    format: date-time
                    type: string
                required:
                - step
                - time
                type: object
                description: The last whole checkpoint.
              preemptions:
                description: 'How often the job was evicted: by Kueue, a node drain or a spot reclaim.'
                type: integer
              drains:
                description: How many of the preemptions came from a node, not from Kueue.
                type: integer
              lastDrainTime:
                format: date-time
                type: string
                description: When the last of those happened.
              suspensions:
                description: How often spec.suspend stopped the job while it held quota.
                type: integer
              retries:
                description: How often the job restarted after a fault.
                type: integer
              stepsRepeated:
                description: Steps taken again because they were not saved.
                type: integer
              attempts:
                description: The last 10 attempts, oldest first.
                items:
                  properties:
                    number:
                      description: 1 for the job's first start.
                      type: integer
                    host:
                      description: The head pod, or the machine.
                      maxLength: 253
                      type: string
                    startTime:
                      description: When it began.
                      format: date-time
                      type: string
                    endTime:
                      format: date-time
                      type: string
                      description: When it ended, or was last heard of if it was lost.
                    firstStep:
                      type: integer
                      description: The step that it continued from.
                    lastStep:
                      type: integer
                      description: The last step that it is known to have taken.
                    reason:
                      description: What it is doing, or how it ended.
                      maxLength: 64
                      type: string
                    message:
                      description: The cause of its end.
                      maxLength: 1000
                      type: string
                  required:
                  - number
                  - host
                  - startTime
                  - reason
                  type: object
                maxItems: 10
                type: array
              metrics:
                additionalProperties:
                  type: number
                type: object
                description: The exported model's scores on the validation rows.
              model:
                type: string
                description: The folder of the exported model.
              runFolder:
                type: string
                description: The folder of the job's checkpoints, log and result.
              resumedFolder:
                type: string
                description: The run folder of the job that spec.resumeFrom names.
              log:
                type: string
                description: The file with the full log of all attempts.
              rayJob:
                type: string
                description: The name of the RayJob that runs the job.
            type: object
            description: Where the job stands, and why.
        x-kubernetes-validations:
        - rule: self.spec.queue == oldSelf.spec.queue || !has(oldSelf.status) || !has(oldSelf.status.phase) || oldSelf.status.phase
            in ['Queued', 'Suspended']
          message: can change only while the job is Queued or Suspended
          fieldPath: .spec.queue
        - rule: has(self.spec.queue.priority) || !has(oldSelf.spec.queue.priority)
          message: can be changed but not removed
          fieldPath: .spec.queue.priority
