"""The SDK's dealings with Kubernetes."""
