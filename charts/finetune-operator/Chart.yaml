apiVersion: v2
name: finetune-operator
description: Fine-tune models on Kubernetes with Kueue and Ray, from one short manifest.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
