BIN := .venv/bin
UV := VIRTUAL_ENV=.venv $(BIN)/uv pip
HARNESS := tests/cluster/harness
OPERATOR_IMAGE ?= finetune-operator:0.1.0
WORKLOADS_IMAGE ?= finetune-workloads:0.1.0
RAY_IMAGE ?= finetune-ray-only:test
VARIANT ?= gpu
PLATFORM ?= linux/amd64
JOBS ?= 2
SERVICES ?= $(HOME)/.cache/finetune-services
GPU_PYTHON ?= $(or $(wildcard $(BIN)/python),python3)
PYTHONS ?= $(HOME)/.cache/finetune-pythons

.PHONY: install demo lint format test test-pythons test-services test-cluster gpu-check soak generate constraints images
.PHONY: services pythons cluster-tools cluster-programs cluster-images

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	@python=$$(scripts/find-python) && $$python -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(UV) install --quiet --compile-bytecode --constraint constraints.txt --editable '.[operator,train,dev]'
	touch $@

demo: install
	$(BIN)/finetune run examples/support-intents/local.yaml --run-dir runs/demo
	$(BIN)/python examples/support-intents/predict.py runs/demo/model

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

test: install
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadfile \
		--ignore tests/cluster --ignore tests/services --ignore tests/pythons $(PYTEST_ARGS)

test-pythons: pythons
	PYTHONS=$(PYTHONS) $(BIN)/pytest tests/pythons $(PYTEST_ARGS)

test-services test-cluster: export PATH := $(PATH):$(SERVICES)/bin

test-services: install services
	$(BIN)/pytest tests/services $(PYTEST_ARGS)

# With TEST_KUBECONFIG, against that cluster and the images named above. Otherwise against one of its own.
ifdef TEST_KUBECONFIG
test-cluster: install services
	KUBECONFIG=$(TEST_KUBECONFIG) $(BIN)/pytest tests/cluster $(PYTEST_ARGS) \
		--operator-image $(OPERATOR_IMAGE) --workloads-image $(WORKLOADS_IMAGE) --ray-image $(RAY_IMAGE)
else
test-cluster: install services cluster-programs cluster-images
	$(HARNESS)/with-cluster $(BIN)/pytest tests/cluster $(PYTEST_ARGS) \
		--operator-image localhost/finetune-operator:test --workloads-image localhost/finetune-workloads:test
endif

# Optimizing the tests' Go programs would take longer than they run.
services cluster-programs: export GOFLAGS := '-gcflags=all=-N -l -dwarf=false' '-ldflags=-s -w'
services cluster-programs: export CGO_ENABLED := 0
services cluster-programs: export GOGC := 400

services:
	tests/services/install $(SERVICES)

pythons: install
	tests/pythons/install $(PYTHONS)

cluster-tools:
	$(HARNESS)/install

cluster-programs: cluster-tools
	$(HARNESS)/build-programs

cluster-images: cluster-tools install
	$(HARNESS)/build-images

# It installs nothing, since a GPU host may have no network.
gpu-check:
	PYTHONPATH=api:client:runtime $(GPU_PYTHON) -m benchmarks.gpu_check $(GPU_CHECK)

soak: install
	SOAK_KILLS=100 $(BIN)/pytest tests/local/test_soak.py --timeout 0 -s

generate: install
	$(BIN)/python scripts/generate.py

# torch pins its own CUDA libraries, and another build of it needs others.
constraints: install
	pins=$$($(UV) compile --quiet --all-extras --no-header --no-annotate pyproject.toml) && \
		(head -n 1 constraints.txt; echo "$$pins" | grep -vE '^(nvidia-|cuda-|triton)') >constraints.new
	mv constraints.new constraints.txt

images:
	docker build --platform $(PLATFORM) --target operator --tag $(OPERATOR_IMAGE) .
	docker build --platform $(PLATFORM) --target workloads --tag $(WORKLOADS_IMAGE) --build-arg VARIANT=$(VARIANT) .
