name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  local:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version-file: .python-version}
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for two builds of torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - run: make lint test test-pythons demo

  # These runners have cgroup v2 and Docker, so the suite runs on kind instead of the project's own cluster.
  cluster:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version-file: .python-version}
      - uses: actions/setup-go@v6
        with: {go-version: stable, cache: false}
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for the images
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /opt/ghc
      - uses: helm/kind-action@v1
        with: {cluster_name: kind}
      - name: Install KubeRay and Kueue
        run: |
          . tests/cluster/harness/settings
          kubectl apply --server-side -k "github.com/ray-project/kuberay/ray-operator/config/default?ref=$KUBERAY"
          kubectl apply --server-side -f "https://github.com/kubernetes-sigs/kueue/releases/download/$KUEUE/manifests.yaml"
          kubectl wait deployment --all --all-namespaces --for condition=Available --timeout 300s
      - name: Build and load the images
        run: |
          make images VARIANT=cpu
          docker build --tag finetune-ray-only:test - <tests/cluster/harness/ray-only.Dockerfile
          kind load docker-image finetune-operator:0.1.0 finetune-workloads:0.1.0 finetune-ray-only:test
      - name: Install a second API server, and what needs root
        run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq chromium promtool
          . tests/cluster/harness/settings
          micromamba create -q -y -p ~/control-plane -c conda-forge etcd "kubernetes-server=$KUBERNETES"
          echo ~/control-plane/bin >>"$GITHUB_PATH"
      - name: Test
        run: |
          make test-services
          make test-cluster TEST_KUBECONFIG="$HOME/.kube/config" PYTEST_ARGS=--junitxml=cluster.xml
          grep -q 'skipped="0"' cluster.xml
