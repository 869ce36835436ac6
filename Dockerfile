# Two targets: `workloads` trains, and `operator` runs the operator and the small pods that need no torch.
# docs/install.md has the commands.
# The base must be Debian with Python 3.14.
ARG BASE_IMAGE=python:3.14-slim-trixie

# The dependencies as plain lists, so that editing the source or a tool's settings reinstalls none.
FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml constraints.txt /tmp/
RUN mkdir /requirements && cd /requirements && cp /tmp/constraints.txt . && python -c "\
import tomllib; project = tomllib.load(open('/tmp/pyproject.toml', 'rb'))['project']; \
[print(*project['dependencies'], *(p for p in packages if project['name'] not in p), \
       sep='\n', file=open(extra + '.txt', 'w')) \
 for extra, packages in project['optional-dependencies'].items() if extra != 'dev']"

FROM ${BASE_IMAGE} AS python
# Python's images leave out the standard library's bytecode, so each of Ray's many processes would compile it again.
RUN python -m compileall -q -x 'site-packages|/tests?/' "$(python -c "import sysconfig; print(sysconfig.get_path('stdlib'))")" \
    && python -m venv /opt/venv && useradd --uid 1000 --create-home finetune
ENV PATH=/opt/venv/bin:$PATH HOME=/home/finetune PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1
WORKDIR /home/finetune

FROM python AS wheel
COPY pyproject.toml README.md LICENSE /source/
COPY api /source/api
COPY client /source/client
COPY operator /source/operator
COPY runtime /source/runtime
RUN pip wheel --quiet --no-deps --wheel-dir /wheel /source

# pip compiles bytecode as it installs, which the pods' user could not do, and which saves ten seconds a start.
FROM python AS operator
COPY --from=requirements /requirements /requirements
RUN pip install --quiet -r /requirements/operator.txt -r /requirements/runs.txt -c /requirements/constraints.txt
COPY --from=wheel /wheel /wheel
RUN pip install --quiet --no-deps /wheel/*.whl
USER 1000:1000
CMD ["python", "-m", "finetune_operator"]

FROM python AS workloads
# `gpu`, or `cpu` to leave out the compiler.
ARG VARIANT=gpu
# An index with another build of torch than the default one, which brings 3 GB of CUDA libraries.
ARG TORCH_INDEX=
# Triton compiles its launchers when a job runs. Debian's own Python keeps its headers in a package.
RUN if [ "$VARIANT" = gpu ]; then \
      headers=$(python -c "import sysconfig; print(sysconfig.get_path('include'))") \
      && apt-get update -qq \
      && apt-get install -qq --no-install-recommends gcc g++ $([ -f "$headers/Python.h" ] || echo python3-dev) \
      && rm -rf /var/lib/apt/lists/*; \
    elif [ "$VARIANT" != cpu ]; then echo "VARIANT should be gpu or cpu" >&2; exit 1; fi
COPY --from=requirements /requirements /requirements
RUN if [ -n "$TORCH_INDEX" ]; then \
      pip install --quiet --index-url "$TORCH_INDEX" "$(grep ^torch== /requirements/constraints.txt)"; fi \
    && pip install --quiet -r /requirements/train.txt -r /requirements/runs.txt -c /requirements/constraints.txt
COPY --from=wheel /wheel /wheel
# Without that file in its home, Ray probes the clouds' metadata addresses, whatever the variables say.
RUN pip install --quiet --no-deps /wheel/*.whl && echo '{}' >ray_bootstrap_config.yaml
# GKE mounts the driver at /usr/local/nvidia. Compiled code stays out of /tmp/cache, which jobs may share.
ENV PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HF_HOME=/tmp/cache/huggingface \
    TRITON_CACHE_DIR=/tmp/compiled/triton \
    TORCHINDUCTOR_CACHE_DIR=/tmp/compiled/inductor \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:1/
USER 1000:1000
