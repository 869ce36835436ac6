# An image that knows nothing of this project, with the oldest Ray that `task: custom` supports.
ARG BASE_IMAGE=python:3.10-slim-bookworm
FROM ${BASE_IMAGE}
RUN python -m compileall -q -x 'site-packages|/tests?/' "$(python -c "import sysconfig; print(sysconfig.get_path('stdlib'))")" \
    && python -m venv /opt/ray && useradd --uid 1000 --create-home ray \
    && /opt/ray/bin/pip install --quiet --no-cache-dir 'ray[default,train]==2.53.0' \
    && echo '{}' >/home/ray/ray_bootstrap_config.yaml
ENV PATH=/opt/ray/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:1/
USER 1000:1000
