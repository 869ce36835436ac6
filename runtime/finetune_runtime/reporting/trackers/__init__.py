"""Where a run's history goes: metrics.jsonl, TensorBoard, MLflow and Weights & Biases."""
