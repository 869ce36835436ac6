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
                description: What the model learns to do, or custom for a script of your own.
                enum:
                - text-classification
                - image-classification
                - causal-lm
                - masked-lm
                - sft
                - text-regression
                - multi-label-classification
                - custom
                type: string
              model:
                properties:
                  name:
                    description: 'A Hugging Face Hub name such as google-bert/bert-base-cased, or a folder: gs://,
                      s3://, pvc://claim/path, or a path when run locally.'
                    maxLength: 1024
                    pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|upload://.+|([^:]|:+[^:/]|:+/[^:/])+)$
                    type: string
                  revision:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: A branch, tag or commit on the Hub. It is pinned to a commit when the job first
                      starts.
                  tokenizer:
                    maxLength: 1024
                    pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|upload://.+|([^:]|:+[^:/]|:+/[^:/])+)$
                    type: string
                    description: A Hub name or a folder whose tokenizer and chat template are used instead of the
                      model's own.
                  fromScratch:
                    description: Whether to take only the model's config.json, and start from random weights.
                    type: boolean
                    default: false
                  lora:
                    properties:
                      rank:
                        description: The width of each adapter.
                        maximum: 4096
                        minimum: 1
                        type: integer
                        default: 16
                      alpha:
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        description: An adapter's output is scaled by alpha / rank. By default twice the rank.
                      dropout:
                        description: Dropout on an adapter's input.
                        exclusiveMaximum: true
                        minimum: 0
                        type: number
                        default: 0.0
                        maximum: 1
                      targetModules:
                        items:
                          maxLength: 256
                          minLength: 1
                          type: string
                        maxItems: 64
                        minItems: 1
                        type: array
                        description: The layers to adapt, by the end of their names, such as q_proj. By default
                          every linear layer below the head, or every convolution in a model that has none.
                      quantize:
                        description: 'QLoRA: holds the frozen linear layers in 4 bits.'
                        type: boolean
                        default: false
                      merge:
                        description: Whether model/ holds the whole model with the adapter merged in, beside adapter/.
                          If not, model/ holds the adapter alone.
                        type: boolean
                        default: true
                    type: object
                    description: Trains small adapters and leaves the model's own weights frozen. {} takes the defaults.
                  trustRemoteCode:
                    description: Whether to run Python code that comes with the model.
                    type: boolean
                    default: false
                required:
                - name
                type: object
                description: The model to start from. Required, but not for task custom.
                x-kubernetes-validations:
                - rule: '!(self.fromScratch && has(self.lora))'
                  message: lora would leave the random weights of fromScratch frozen; set one of them
              data:
                properties:
                  train:
                    items:
                      maxLength: 1024
                      pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|upload://.+|([^:]|:+[^:/]|:+/[^:/])+|hf://datasets/[^/]+/.+)$
                      type: string
                    maxItems: 64
                    minItems: 1
                    maxLength: 1024
                    pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|upload://.+|([^:]|:+[^:/]|:+/[^:/])+|hf://datasets/[^/]+/.+)$
                    description: 'The training data: a file, a folder or a pattern with *, at gs://, s3://, pvc://claim/path
                      or, when run locally, a path relative to the manifest. A Hub data set is hf://datasets/owner/name?config=NAME&split=train.
                      A list of these is mixed.'
                    x-kubernetes-preserve-unknown-fields: true
                  validation:
                    items:
                      maxLength: 1024
                      pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|upload://.+|([^:]|:+[^:/]|:+/[^:/])+|hf://datasets/[^/]+/.+)$
                      type: string
                    maxItems: 64
                    minItems: 1
                    maxLength: 1024
                    pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|upload://.+|([^:]|:+[^:/]|:+/[^:/])+|hf://datasets/[^/]+/.+)$
                    description: The data that the model is scored on. Without it, a share of the training rows
                      is held out.
                    x-kubernetes-preserve-unknown-fields: true
                  holdout:
                    description: The share of the rows, and of each class, that the seed holds out when there is
                      no validation data.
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
                        description: 'For text-classification, causal-lm, masked-lm, text-regression, multi-label-classification:
                          the text.'
                        x-kubernetes-int-or-string: true
                      textPair:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For text-classification, text-regression, multi-label-classification: a second
                          text. It is read only if it is set.'
                        x-kubernetes-int-or-string: true
                      label:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For text-classification, image-classification: the class, as a name or a number.
                          For text-regression: the number to predict.'
                        x-kubernetes-int-or-string: true
                      image:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For image-classification: in a table, the image''s path or, in Parquet, the
                          image itself.'
                        x-kubernetes-int-or-string: true
                      messages:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For sft: a conversation. It is read instead of prompt and completion if the
                          data has it and they are not set.'
                        x-kubernetes-int-or-string: true
                      system:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For sft: a system prompt, if any.'
                        x-kubernetes-int-or-string: true
                      tools:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For sft: the functions that a conversation may call, if any.'
                        x-kubernetes-int-or-string: true
                      prompt:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For sft: the text that the model is given, or a list of messages.'
                        x-kubernetes-int-or-string: true
                      completion:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For sft: the text that the model learns to add, or a list of messages.'
                        x-kubernetes-int-or-string: true
                      input:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For sft: text that follows the prompt after an empty line, if any.'
                        x-kubernetes-int-or-string: true
                      history:
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For sft: earlier prompts and completions, as a list of pairs. It is read only
                          if it is set.'
                        x-kubernetes-int-or-string: true
                      labels:
                        items:
                          maxLength: 256
                          minLength: 1
                          minimum: 1
                          x-kubernetes-int-or-string: true
                        maxItems: 1000
                        minItems: 2
                        maxLength: 256
                        minLength: 1
                        minimum: 1
                        description: 'For multi-label-classification: the classes, as a list or in a cell such as
                          8,20. Or a list of columns that each hold 0 or 1.'
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    description: 'Which columns to read: by name, or by number, from 1, in a file without a header.
                      By default each has its own name.'
                    x-kubernetes-validations:
                    - rule: (!has(self.text) || type(self.text) == int) && (!has(self.textPair) || type(self.textPair)
                        == int) && (!has(self.label) || type(self.label) == int) && (!has(self.image) || type(self.image)
                        == int) && (!has(self.messages) || type(self.messages) == int) && (!has(self.system) ||
                        type(self.system) == int) && (!has(self.tools) || type(self.tools) == int) && (!has(self.prompt)
                        || type(self.prompt) == int) && (!has(self.completion) || type(self.completion) == int)
                        && (!has(self.input) || type(self.input) == int) && (!has(self.history) || type(self.history)
                        == int) || (!has(self.text) || type(self.text) == string) && (!has(self.textPair) || type(self.textPair)
                        == string) && (!has(self.label) || type(self.label) == string) && (!has(self.image) || type(self.image)
                        == string) && (!has(self.messages) || type(self.messages) == string) && (!has(self.system)
                        || type(self.system) == string) && (!has(self.tools) || type(self.tools) == string) && (!has(self.prompt)
                        || type(self.prompt) == string) && (!has(self.completion) || type(self.completion) == string)
                        && (!has(self.input) || type(self.input) == string) && (!has(self.history) || type(self.history)
                        == string)
                      message: give every column by name, or every column by number for a file without a header
                    - rule: '!((has(self.messages)) && (has(self.prompt) || has(self.completion) || has(self.input)
                        || has(self.history)))'
                      message: set messages, or prompt and completion, not both kinds
                    default: {}
                  asChat:
                    description: 'For sft: whether a prompt and its completion are a user''s question and the assistant''s
                      answer, and go through the model''s chat template if it has one. Otherwise they are joined
                      as they are.'
                    type: boolean
                    default: false
                  encoding:
                    description: How the text files are encoded, such as windows-1252 or utf-16.
                    maxLength: 32
                    minLength: 1
                    type: string
                    default: utf-8
                  sheet:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: The sheet of a workbook. Needed only if several have the columns.
                  similarLabels:
                    description: What becomes of training labels that differ only as Spam, spam and spam. do, or
                      as 1 and 1.0. merge makes them one class with the commonest spelling; keep makes each a class,
                      even if the labels look like scores or like lists of labels.
                    enum:
                    - refuse
                    - merge
                    - keep
                    type: string
                    default: refuse
                required:
                - train
                type: object
                description: The rows to learn from. Required, but not for task custom.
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
                    description: The most rows that one worker takes at a time; gradients accumulate until the batch
                      is complete. By default a GPU takes as many tokens as fit its memory.
                  gradientCheckpointing:
                    type: boolean
                    description: Saves memory by computing layers' activations again in the backward pass. By default
                      only as many layers do that as must. true is all of them, and false none.
                  sharded:
                    type: boolean
                    description: Divides the weights, gradients and optimizer among the GPUs with FSDP2. By default
                      that is done if the model does not fit one GPU.
                  optimize:
                    enum:
                    - auto
                    - none
                    type: string
                    description: 'By default auto: the job checks faster paths against the plain one, and trains
                      on the best that passes. none keeps to the plain path.'
                  learningRate:
                    exclusiveMinimum: true
                    type: number
                    description: AdamW's learning rate after the warm-up. By default 5e-5, or 3e-4 with lora or
                      fromScratch.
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
                    description: Tokens to keep of each row; longer rows are cut and counted. For causal-lm and
                      masked-lm, the tokens in a block. By default 512, or 2048 for sft, within the model's limit.
                      Rows are never padded to it.
                  augmentation:
                    description: How training images vary between epochs. Flip only those whose class a mirror leaves
                      as it is.
                    enum:
                    - none
                    - crop
                    - crop-and-flip
                    type: string
                    default: crop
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
                    enum:
                    - loss
                    - accuracy
                    - f1
                    - matthews_correlation
                    - perplexity
                    - rmse
                    - mae
                    - pearson
                    - spearman
                    - f1_micro
                    type: string
                    description: 'The validation metric that picks the exported model: by default the one that docs/tasks.md
                      lists first for the task. The lower loss breaks a tie.'
                  earlyStoppingPatience:
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    description: Ends training once this many validations in a row have found no better model.
                  seed:
                    description: Decides the held-out rows, the order of rows, new layers, dropout, masks and crops.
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
                  schedule: linear
                  warmupRatio: 0.06
                  weightDecay: 0.01
                  maxGradNorm: 1.0
                  augmentation: crop
                  precision: auto
                  seed: 0
              sweep:
                properties:
                  grid:
                    properties:
                      training.learningRate:
                        items:
                          exclusiveMinimum: true
                          type: number
                          minimum: 0
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.learningRate.
                      training.weightDecay:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.weightDecay.
                      training.warmupRatio:
                        items:
                          maximum: 1
                          minimum: 0
                          type: number
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.warmupRatio.
                      training.maxGradNorm:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.maxGradNorm.
                      training.batchSize:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.batchSize.
                      training.epochs:
                        items:
                          maximum: 10000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.epochs.
                      training.maxSteps:
                        items:
                          maximum: 100000000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.maxSteps.
                      training.seed:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 4294967296
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.seed.
                      model.lora.rank:
                        items:
                          maximum: 4096
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.rank.
                      model.lora.alpha:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.alpha.
                      model.lora.dropout:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: number
                          maximum: 1
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.dropout.
                      training.schedule:
                        items:
                          enum:
                          - linear
                          - cosine
                          - constant
                          type: string
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.schedule.
                      training.augmentation:
                        items:
                          enum:
                          - none
                          - crop
                          - crop-and-flip
                          type: string
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.augmentation.
                      training.precision:
                        items:
                          enum:
                          - auto
                          - bf16
                          - fp16
                          - fp32
                          type: string
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.precision.
                      model.lora.targetModules:
                        items:
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.targetModules.
                    type: object
                    description: Settings with lists of values. Every combination is tried.
                  choice:
                    properties:
                      training.learningRate:
                        items:
                          exclusiveMinimum: true
                          type: number
                          minimum: 0
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.learningRate.
                      training.weightDecay:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.weightDecay.
                      training.warmupRatio:
                        items:
                          maximum: 1
                          minimum: 0
                          type: number
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.warmupRatio.
                      training.maxGradNorm:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.maxGradNorm.
                      training.batchSize:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.batchSize.
                      training.epochs:
                        items:
                          maximum: 10000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.epochs.
                      training.maxSteps:
                        items:
                          maximum: 100000000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.maxSteps.
                      training.seed:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 4294967296
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.seed.
                      model.lora.rank:
                        items:
                          maximum: 4096
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.rank.
                      model.lora.alpha:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.alpha.
                      model.lora.dropout:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: number
                          maximum: 1
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.dropout.
                      training.schedule:
                        items:
                          enum:
                          - linear
                          - cosine
                          - constant
                          type: string
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.schedule.
                      training.augmentation:
                        items:
                          enum:
                          - none
                          - crop
                          - crop-and-flip
                          type: string
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.augmentation.
                      training.precision:
                        items:
                          enum:
                          - auto
                          - bf16
                          - fp16
                          - fp32
                          type: string
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.training.precision.
                      model.lora.targetModules:
                        items:
                          items:
                            maxLength: 256
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        maxItems: 500
                        minItems: 1
                        type: array
                        description: For spec.model.lora.targetModules.
                    type: object
                    description: Settings with lists of values. Each trial draws one.
                  uniform:
                    properties:
                      training.learningRate:
                        items:
                          exclusiveMinimum: true
                          type: number
                          minimum: 0
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.learningRate.
                      training.weightDecay:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.weightDecay.
                      training.warmupRatio:
                        items:
                          maximum: 1
                          minimum: 0
                          type: number
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.warmupRatio.
                      training.maxGradNorm:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.maxGradNorm.
                      training.batchSize:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.batchSize.
                      training.epochs:
                        items:
                          maximum: 10000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.epochs.
                      training.maxSteps:
                        items:
                          maximum: 100000000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.maxSteps.
                      training.seed:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 4294967296
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.seed.
                      model.lora.rank:
                        items:
                          maximum: 4096
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.model.lora.rank.
                      model.lora.alpha:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.model.lora.alpha.
                      model.lora.dropout:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: number
                          maximum: 1
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.model.lora.dropout.
                    type: object
                    description: Settings with their lowest and highest value. Each trial draws one between them.
                  logUniform:
                    properties:
                      training.learningRate:
                        items:
                          exclusiveMinimum: true
                          type: number
                          minimum: 0
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.learningRate.
                      training.weightDecay:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.weightDecay.
                      training.warmupRatio:
                        items:
                          maximum: 1
                          minimum: 0
                          type: number
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.warmupRatio.
                      training.maxGradNorm:
                        items:
                          minimum: 0
                          type: number
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.maxGradNorm.
                      training.batchSize:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.batchSize.
                      training.epochs:
                        items:
                          maximum: 10000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.epochs.
                      training.maxSteps:
                        items:
                          maximum: 100000000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.maxSteps.
                      training.seed:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: integer
                          maximum: 4294967296
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.training.seed.
                      model.lora.rank:
                        items:
                          maximum: 4096
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.model.lora.rank.
                      model.lora.alpha:
                        items:
                          maximum: 1000000
                          minimum: 1
                          type: integer
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.model.lora.alpha.
                      model.lora.dropout:
                        items:
                          exclusiveMaximum: true
                          minimum: 0
                          type: number
                          maximum: 1
                        maxItems: 2
                        minItems: 2
                        type: array
                        description: For spec.model.lora.dropout.
                    type: object
                    description: The same, but each order of magnitude is as likely.
                  samples:
                    maximum: 500
                    minimum: 1
                    type: integer
                    description: Draws for each point of the grid. Required with choice, uniform or logUniform.
                      training.seed decides them.
                  metric:
                    enum:
                    - loss
                    - accuracy
                    - f1
                    - matthews_correlation
                    - perplexity
                    - rmse
                    - mae
                    - pearson
                    - spearman
                    - f1_micro
                    type: string
                    description: The validation metric that ranks the trials. By default training.bestBy.
                  direction:
                    enum:
                    - minimize
                    - maximize
                    type: string
                    description: 'By default the metric''s own: a loss or an error is minimized, and a score is
                      maximized.'
                  parallel:
                    maximum: 4096
                    minimum: 1
                    type: integer
                    description: Trials at once. They share the job's GPUs, or its workers, equally. By default
                      each takes one, or a sharded model all.
                  asha:
                    properties:
                      firstValidation:
                        description: The validation at which trials are first compared.
                        maximum: 10000
                        minimum: 1
                        type: integer
                        default: 1
                      reductionFactor:
                        description: One in so many goes on, and is compared again after so many times as many validations.
                        maximum: 100
                        minimum: 2
                        type: integer
                        default: 3
                    type: object
                    description: Stops trials that validate worse than the others did. {} takes the defaults.
                  retries:
                    description: How often each trial restarts from its checkpoint after a passing fault.
                    maximum: 100
                    minimum: 0
                    type: integer
                    default: 1
                type: object
                description: Trains several times with other settings, and keeps the best model.
              custom:
                properties:
                  script:
                    description: 'The Python file to run: a path within source. Without source, a path in the image
                      or, when run locally, relative to the manifest.'
                    maxLength: 1024
                    minLength: 1
                    pattern: ^[^\x00]*$
                    type: string
                  source:
                    maxLength: 2048
                    pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|upload://.+|([^:]|:+[^:/]|:+/[^:/])+|configmap://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|https?://[^\s/@]+/\S+)$
                    type: string
                    description: 'The script''s code: configmap://name, or a folder or a zip or tar archive at https://,
                      gs://, s3://, pvc://claim/path or a local path. It is the script''s working directory.'
                  args:
                    description: The script's arguments. No shell sees them.
                    items:
                      maxLength: 32768
                      pattern: ^[^\x00]*$
                      type: string
                    maxItems: 256
                    type: array
                    default: []
                  env:
                    additionalProperties:
                      maxLength: 32768
                      pattern: ^[^\x00]*$
                      type: string
                    description: Environment variables for the script and its workers. For secret ones, see spec.secrets.
                    maxProperties: 128
                    type: object
                    default: {}
                  pip:
                    description: Packages to install on every pod at each start, such as lightning==2.6.6.
                    items:
                      maxLength: 512
                      pattern: ^[A-Za-z0-9][^\x00\n]*$
                      type: string
                    maxItems: 64
                    type: array
                    default: []
                  mounts:
                    description: 'Storage for the script to read on a cluster: pvc://claim is at /mnt/claims/claim,
                      gcsfuse://bucket at /mnt/buckets/bucket, and configmap://name at /mnt/configmaps/name.'
                    items:
                      maxLength: 300
                      pattern: ^((pvc://|configmap://)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|gcsfuse://[a-z0-9][-a-z0-9_.]*)$
                      type: string
                    maxItems: 16
                    type: array
                    default: []
                required:
                - script
                type: object
                description: The script of task custom.
                x-kubernetes-validations:
                - rule: self.env.all(name, name.matches('^[A-Za-z_][A-Za-z0-9_]*$') && !name.startsWith('FINETUNE_'))
                  message: a name in env must be letters, digits and underscores, and not begin with FINETUNE_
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
                  disk:
                    pattern: ^[1-9][0-9]{0,8}(\.[0-9]{1,3})?(Mi|Gi|Ti|M|G|T)$
                    type: string
                    description: Local disk to request for each pod, for the model's files and the encoded rows.
                      The queue must have a quota of ephemeral-storage.
                  spot:
                    description: Whether to run on spot nodes only.
                    type: boolean
                    default: false
                  topology:
                    properties:
                      level:
                        description: A node label that the Topology lists, such as cloud.google.com/gce-topology-block.
                        maxLength: 256
                        minLength: 1
                        type: string
                      required:
                        description: Whether to wait until all pods fit under one value of it, rather than spread
                          further.
                        type: boolean
                        default: false
                    required:
                    - level
                    type: object
                    description: Keeps the pods close together. The queue's flavor must have a Kueue Topology.
                type: object
                description: The hardware. It changes how long the job takes, not what a batch is.
                x-kubernetes-validations:
                - rule: '!has(self.accelerator) || !has(self.gpusPerWorker) || self.gpusPerWorker > 0'
                  message: an accelerator needs gpusPerWorker of at least 1
                default:
                  workers: 1
                  spot: false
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
                    maximum: 100000000
                    minimum: 0
                    type: integer
                    description: Seconds of training between saves; 0 turns these off. By default 300, or what the
                      time of a save calls for. A job also saves when it is evicted and whenever validation finds
                      a new best model.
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
                  keep: 2
                  graceSeconds: 300
              limits:
                properties:
                  retries:
                    description: How often to restart from the last checkpoint after a lost pod, a hang or another
                      passing fault. Preemption, and an outage of the Hub or of credentials, spend none of these.
                    maximum: 100
                    minimum: 0
                    type: integer
                    default: 5
                  runningSeconds:
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    description: The job saves and fails once it has held quota for this long, over all attempts.
                      The wait for nodes does not count.
                  startSeconds:
                    description: The longest that pods may take to start once they have nodes, and that workers
                      may show no progress while they load or export the model.
                    maximum: 100000000
                    minimum: 1
                    type: integer
                    default: 1800
                  stallSeconds:
                    description: An attempt that makes no progress for this long is ended and retried. Preparing
                      the data, and any other use of storage by the driver, gets at least 30 seconds.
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
                pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|([^:]|:+[^:/]|:+/[^:/])+)$
                type: string
                description: 'The folder that the job''s run folder is made in: gs://, s3://, pvc://claim/path,
                  or a path when run locally. By default the one that the operator was installed with, or runs beside
                  the manifest.'
              export:
                properties:
                  dtype:
                    description: Of the weights in model/. auto is the pretrained files' own if the validation score
                      holds in it, and otherwise fp32.
                    enum:
                    - auto
                    - bf16
                    - fp16
                    - fp32
                    type: string
                    default: auto
                type: object
                description: How the model is written.
              publish:
                properties:
                  repo:
                    description: The model repository, as owner/name. It is made if it does not exist.
                    maxLength: 200
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$
                    type: string
                  private:
                    description: Whether the repository must be private. One that is public already is then refused.
                    type: boolean
                    default: true
                required:
                - repo
                type: object
                description: Also uploads the model to the Hugging Face Hub. It needs an HF_TOKEN that may write.
              tracking:
                properties:
                  mlflow:
                    properties:
                      uri:
                        description: The tracking server. Put MLFLOW_TRACKING_TOKEN, or a user name and password,
                          in a Secret.
                        maxLength: 1024
                        pattern: ^https?://[^\s/@]+(/\S*)?$
                        type: string
                      experiment:
                        description: It is made if it does not exist.
                        maxLength: 256
                        minLength: 1
                        type: string
                        default: finetune
                    required:
                    - uri
                    type: object
                    description: Logs to an MLflow server.
                  wandb:
                    properties:
                      project:
                        description: The project. Put WANDB_API_KEY in a Secret.
                        maxLength: 256
                        minLength: 1
                        type: string
                      entity:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The team. By default the key's own.
                    required:
                    - project
                    type: object
                    description: Logs to Weights & Biases.
                type: object
                description: Trackers that get the settings, losses and metrics. TensorBoard files are always written.
              resumeFrom:
                maxLength: 1024
                pattern: ^((pvc://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*|(gs|s3|gcsfuse)://[A-Za-z0-9][-A-Za-z0-9_.]*)(/.*)?|([^:]|:+[^:/]|:+/[^:/])+)$
                type: string
                description: 'Another run to continue: a FineTuneJob''s name, or its run folder. It is only read.
                  Its task, model, data and training must be this job''s, but for microBatchSize, gradientCheckpointing,
                  sharded and optimize.'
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
                description: An image built on the workloads image, to use instead of it. For task custom, any image
                  with Ray.
              imagePullSecrets:
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 16
                type: array
                description: Secrets to pull the image with, besides those that the operator was installed with.
              serviceAccount:
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                description: The pods' identity, as for Workload Identity. By default the one that the operator
                  was installed with.
              podTemplate:
                type: object
                description: 'Merged into the training pods'' template: labels, annotations, affinity, volumes and
                  the like. The container''s name is ray. Nothing that reaches the node is allowed.'
                x-kubernetes-preserve-unknown-fields: true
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
            type: object
            description: What to train, on which data and with which hardware.
            x-kubernetes-validations:
            - rule: self.task == 'custom' || (has(self.model) && has(self.data))
              message: model and data are required
            - rule: (self.task == 'custom') == has(self.custom)
              message: custom goes with task custom; set both, or neither
            - rule: self.task != 'custom' || !has(self.model)
              message: model is not for task custom
            - rule: self.task != 'custom' || !has(self.data)
              message: data is not for task custom
            - rule: self.task != 'custom' || !has(self.sweep)
              message: sweep is not for task custom
            - rule: self.task != 'custom' || !has(self.export)
              message: export is not for task custom
            - rule: self.task != 'custom' || !has(self.publish)
              message: publish is not for task custom
            - rule: self.task != 'custom' || !has(self.tracking)
              message: tracking is not for task custom
            - rule: '!(has(self.data) && has(self.data.columns.text)) || self.task in [''text-classification'',
                ''causal-lm'', ''masked-lm'', ''text-regression'', ''multi-label-classification'']'
              message: data.columns.text is only for text-classification, causal-lm, masked-lm, text-regression,
                multi-label-classification
            - rule: '!(has(self.data) && has(self.data.columns.textPair)) || self.task in [''text-classification'',
                ''text-regression'', ''multi-label-classification'']'
              message: data.columns.textPair is only for text-classification, text-regression, multi-label-classification
            - rule: '!(has(self.data) && has(self.data.columns.label)) || self.task in [''text-classification'',
                ''image-classification'', ''text-regression'']'
              message: data.columns.label is only for text-classification, image-classification, text-regression
            - rule: '!(has(self.data) && has(self.data.columns.image)) || self.task in [''image-classification'']'
              message: data.columns.image is only for image-classification
            - rule: '!(has(self.data) && has(self.data.columns.messages)) || self.task in [''sft'']'
              message: data.columns.messages is only for sft
            - rule: '!(has(self.data) && has(self.data.columns.system)) || self.task in [''sft'']'
              message: data.columns.system is only for sft
            - rule: '!(has(self.data) && has(self.data.columns.tools)) || self.task in [''sft'']'
              message: data.columns.tools is only for sft
            - rule: '!(has(self.data) && has(self.data.columns.prompt)) || self.task in [''sft'']'
              message: data.columns.prompt is only for sft
            - rule: '!(has(self.data) && has(self.data.columns.completion)) || self.task in [''sft'']'
              message: data.columns.completion is only for sft
            - rule: '!(has(self.data) && has(self.data.columns.input)) || self.task in [''sft'']'
              message: data.columns.input is only for sft
            - rule: '!(has(self.data) && has(self.data.columns.history)) || self.task in [''sft'']'
              message: data.columns.history is only for sft
            - rule: '!(has(self.data) && false) || self.task in [''multi-label-classification'']'
              message: data.columns.labels is only for multi-label-classification
            - rule: self.task != 'text-classification' || ((!has(self.training.bestBy) || self.training.bestBy in
                ['loss', 'accuracy', 'f1', 'matthews_correlation']) && (!has(self.sweep) || !has(self.sweep.metric)
                || self.sweep.metric in ['loss', 'accuracy', 'f1', 'matthews_correlation']))
              message: training.bestBy and sweep.metric must be one of loss, accuracy, f1, matthews_correlation
                for text-classification
            - rule: self.task != 'image-classification' || ((!has(self.training.bestBy) || self.training.bestBy
                in ['loss', 'accuracy', 'f1', 'matthews_correlation']) && (!has(self.sweep) || !has(self.sweep.metric)
                || self.sweep.metric in ['loss', 'accuracy', 'f1', 'matthews_correlation']))
              message: training.bestBy and sweep.metric must be one of loss, accuracy, f1, matthews_correlation
                for image-classification
            - rule: self.task != 'causal-lm' || ((!has(self.training.bestBy) || self.training.bestBy in ['loss',
                'perplexity']) && (!has(self.sweep) || !has(self.sweep.metric) || self.sweep.metric in ['loss',
                'perplexity']))
              message: training.bestBy and sweep.metric must be one of loss, perplexity for causal-lm
            - rule: self.task != 'masked-lm' || ((!has(self.training.bestBy) || self.training.bestBy in ['loss',
                'perplexity']) && (!has(self.sweep) || !has(self.sweep.metric) || self.sweep.metric in ['loss',
                'perplexity']))
              message: training.bestBy and sweep.metric must be one of loss, perplexity for masked-lm
            - rule: self.task != 'sft' || ((!has(self.training.bestBy) || self.training.bestBy in ['loss', 'perplexity'])
                && (!has(self.sweep) || !has(self.sweep.metric) || self.sweep.metric in ['loss', 'perplexity']))
              message: training.bestBy and sweep.metric must be one of loss, perplexity for sft
            - rule: self.task != 'text-regression' || ((!has(self.training.bestBy) || self.training.bestBy in ['loss',
                'rmse', 'mae', 'pearson', 'spearman']) && (!has(self.sweep) || !has(self.sweep.metric) || self.sweep.metric
                in ['loss', 'rmse', 'mae', 'pearson', 'spearman']))
              message: training.bestBy and sweep.metric must be one of loss, rmse, mae, pearson, spearman for text-regression
            - rule: self.task != 'multi-label-classification' || ((!has(self.training.bestBy) || self.training.bestBy
                in ['loss', 'f1', 'f1_micro']) && (!has(self.sweep) || !has(self.sweep.metric) || self.sweep.metric
                in ['loss', 'f1', 'f1_micro']))
              message: training.bestBy and sweep.metric must be one of loss, f1, f1_micro for multi-label-classification
            - rule: '!(has(self.model) && self.model.fromScratch) || self.task in [''causal-lm'', ''masked-lm'']'
              message: model.fromScratch is only for causal-lm, masked-lm
            - rule: '!(has(self.data) && has(self.data.asChat) && self.data.asChat) || self.task in [''sft'']'
              message: data.asChat is only for sft
            - rule: '!(has(self.model) && has(self.model.tokenizer)) || self.task in [''text-classification'', ''causal-lm'',
                ''masked-lm'', ''sft'', ''text-regression'', ''multi-label-classification'']'
              message: model.tokenizer is only for text-classification, causal-lm, masked-lm, sft, text-regression,
                multi-label-classification
            - rule: '!(has(self.model) && has(self.model.lora) && self.model.lora.quantize) || self.task in [''text-classification'',
                ''causal-lm'', ''masked-lm'', ''sft'', ''text-regression'', ''multi-label-classification'']'
              message: model.lora.quantize is only for text-classification, causal-lm, masked-lm, sft, text-regression,
                multi-label-classification
            - rule: '!(has(self.model) && has(self.model.lora) && self.model.lora.quantize && has(self.training.sharded)
                && self.training.sharded)'
              message: 4-bit weights cannot be sharded; set model.lora.quantize or training.sharded, not both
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
            - rule: 'has(self.sweep) ? has(oldSelf.sweep) && self.sweep == oldSelf.sweep : !has(oldSelf.sweep)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .sweep
            - rule: 'has(self.custom) ? has(oldSelf.custom) && self.custom == oldSelf.custom : !has(oldSelf.custom)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .custom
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
            - rule: 'has(self.export) ? has(oldSelf.export) && self.export == oldSelf.export : !has(oldSelf.export)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .export
            - rule: 'has(self.publish) ? has(oldSelf.publish) && self.publish == oldSelf.publish : !has(oldSelf.publish)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .publish
            - rule: 'has(self.tracking) ? has(oldSelf.tracking) && self.tracking == oldSelf.tracking : !has(oldSelf.tracking)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .tracking
            - rule: 'has(self.resumeFrom) ? has(oldSelf.resumeFrom) && self.resumeFrom == oldSelf.resumeFrom : !has(oldSelf.resumeFrom)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .resumeFrom
            - rule: 'has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .image
            - rule: 'has(self.imagePullSecrets) ? has(oldSelf.imagePullSecrets) && self.imagePullSecrets == oldSelf.imagePullSecrets
                : !has(oldSelf.imagePullSecrets)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .imagePullSecrets
            - rule: 'has(self.serviceAccount) ? has(oldSelf.serviceAccount) && self.serviceAccount == oldSelf.serviceAccount
                : !has(oldSelf.serviceAccount)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .serviceAccount
            - rule: 'has(self.podTemplate) ? has(oldSelf.podTemplate) && self.podTemplate == oldSelf.podTemplate
                : !has(oldSelf.podTemplate)'
              message: cannot change once the job is created; apply it under a new name
              fieldPath: .podTemplate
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
                description: 1 for the next in line in the ClusterQueue. Shown for the first 100.
              progress:
                properties:
                  step:
                    description: Optimizer steps taken, in a sweep by all trials.
                    type: integer
                  totalSteps:
                    type: integer
                    description: Optimizer steps in the whole job, unless a script does not say.
                  epoch:
                    type: number
                    description: Passes over the training rows so far.
                  loss:
                    type: number
                    description: The mean training loss of the last 20 steps.
                  curve:
                    items:
                      type: number
                    maxItems: 40
                    type: array
                    description: The training loss so far, in up to 40 equal stretches.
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
                type: object
                description: How far training has come.
              execution:
                properties:
                  path:
                    description: 'How the model runs: plain, unpadded, graphs or compiled.'
                    maxLength: 64
                    type: string
                  reason:
                    maxLength: 1000
                    type: string
                    description: Why it is on no higher path.
                  speedup:
                    type: number
                    description: The speed of its forward and backward passes over the plain path's, as measured
                      in this job.
                  memory:
                    properties:
                      sharded:
                        description: Whether the weights, gradients and optimizer are divided among the processes.
                        type: boolean
                      recomputedLayers:
                        description: How many layers compute their activations again in the backward pass.
                        type: integer
                      maxTokens:
                        type: integer
                        description: The most tokens, with padding, that a GPU takes at a time.
                    type: object
                    description: How the job keeps within its GPUs' memory.
                  scaling:
                    properties:
                      processes:
                        description: Those that train together.
                        type: integer
                      networkShare:
                        description: The share of a step that they spend waiting for each other's gradients.
                        type: number
                      speedup:
                        description: An estimate of their speed over that of one process, from the time that each
                          spends computing.
                        type: number
                    required:
                    - processes
                    - networkShare
                    - speedup
                    type: object
                    description: What more than one process gains, as measured on the attempt's first steps.
                required:
                - path
                type: object
                description: The path that the model trains on, and why.
              trials:
                properties:
                  total:
                    description: Trials in the sweep.
                    type: integer
                  running:
                    description: Those that are training now.
                    type: integer
                  done:
                    description: Those that have ended with a model.
                    type: integer
                  stopped:
                    description: How many of those that are done were stopped by ASHA.
                    type: integer
                  failed:
                    description: Those that have ended without a model.
                    type: integer
                  best:
                    properties:
                      number:
                        description: From 1.
                        type: integer
                      settings:
                        description: Its values of the swept settings.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      metrics:
                        additionalProperties:
                          type: number
                        description: Its best validation.
                        type: object
                    required:
                    - number
                    - settings
                    - metrics
                    type: object
                    description: The best so far, whether it is done or not.
                required:
                - total
                type: object
                description: Where a sweep stands.
              checkpoint:
                properties:
                  step:
                    description: The step that the job would continue from.
                    type: integer
                  time:
                    description: When it was saved.
                    format: date-time
                    type: string
                  intervalSeconds:
                    type: integer
                    description: The seconds of training until the next save.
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
              requeues:
                description: How often the job has given its quota back to wait out a stock-out or an outage, since
                  it last trained.
                type: integer
              requeueTime:
                format: date-time
                type: string
                description: When that wait ends, and the job is queued again.
              usage:
                properties:
                  seconds:
                    description: How long the job has held quota, over all its admissions.
                    type: integer
                  gpuSeconds:
                    description: That time, multiplied by its GPUs.
                    type: integer
                  accelerator:
                    type: string
                    description: The type of GPU of its last admission.
                  secondsWithoutNodes:
                    description: The part of that time in which its pods waited for nodes.
                    type: integer
                  startSeconds:
                    description: What its current start has spent of limits.startSeconds.
                    type: integer
                  countedTime:
                    format: date-time
                    type: string
                    description: While the job holds quota, the moment up to which these figures count.
                  workloadUid:
                    type: string
                    description: Kueue's Workload, of which a job can have several in turn.
                  workloadSeconds:
                    description: The part of the time that was counted for that Workload.
                    type: integer
                type: object
                description: The quota that the job has held.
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
              cautions:
                items:
                  maxLength: 1000
                  type: string
                maxItems: 16
                type: array
                description: What was cut or left out of the data, and why those scores may mislead.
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
