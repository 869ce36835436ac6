"""The API server, in plain JSON. The official client supplies the login and the connection."""

import json
import os
import re
import shutil
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import urllib3

from finetune.errors import ClusterUnreachable, FineTuneError, InvalidJob, PermissionDenied
from finetune_api.base import Json
from finetune_api.reasons import one_line
from finetune_api.retry import backoff, retry

WATCH_SECONDS = 30
RETRY_SECONDS = 60
_TIMEOUT = urllib3.Timeout(connect=10, read=WATCH_SECONDS + 15)
_PAGE_SIZE = 2000
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Absent(FineTuneError):
    """A 404. The caller knows what that means."""


class Conflict(FineTuneError):
    pass


class Busy(ClusterUnreachable):
    """The cluster is there, and the same request may well succeed."""


class Api:
    """`kubernetes` is imported late, since the commands without a cluster would wait for it too."""

    def __init__(self, configuration: Any, namespace: str) -> None:
        from kubernetes import client

        configuration.retries = False
        self._client: Any = client.ApiClient(configuration)
        if configuration.verify_ssl and configuration.ssl_ca_cert:
            # Verifies as kubectl does. Python also demands extensions that some clusters' authorities lack.
            context = urllib3.util.create_urllib3_context()
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            self._client.rest_client.pool_manager.connection_pool_kw["ssl_context"] = context
        self.namespace = namespace
        self.server: str = configuration.host
        self._has_answered, self._not_before = False, 0.0

    @classmethod
    def from_kubeconfig(cls, kubeconfig: str | Path | None, context: str | None) -> Self:
        """As kubectl does it, in a pod without a kubeconfig it takes the pod's own account."""
        from kubernetes import client, config
        from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

        configuration = client.Configuration()
        files = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        found = any(Path(file).expanduser().exists() for file in files.split(os.pathsep))
        try:
            if not (found or kubeconfig or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)
                return cls(configuration, _OWN_NAMESPACE.read_text().strip())
            if not found:
                raise FileNotFoundError(f"there is no {files}")
            merged = KubeConfigMerger(files).config
            loader = KubeConfigLoader(merged, context, config_base_path=None)
            _require_plugin(merged, loader.current_context["context"].get("user"))
            loader.load_and_set(configuration)
        except PermissionDenied:
            raise
        except Exception as error:
            remedy = "Set KUBECONFIG, or pass --kubeconfig or --context."
            raise ClusterUnreachable(one_line(f"No cluster to use: {error}. {remedy}")) from None
        return cls(configuration, loader.current_context["context"].get("namespace", "default"))

    @classmethod
    def from_token(cls, server: str, token: str | None, ca_file: str | Path | None) -> Self:
        from kubernetes import client

        configuration = client.Configuration(
            host=server.rstrip("/"), ssl_ca_cert=str(ca_file) if ca_file else None
        )
        if token:
            configuration.api_key["BearerToken"] = f"Bearer {token.strip()}"
        return cls(configuration, "default")

    def request(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        """Any request may be made twice. So a create can meet its own object, and a delete that is repeated
        counts as done once it finds nothing."""
        tries = count()

        def once() -> Json:
            is_repeated = next(tries) > 0
            try:
                with self._response(method, path, body, query) as response:
                    answer: Json = json.loads(response.read())
                    return answer
            except Absent:
                if is_repeated and method == "DELETE":
                    return {}
                raise

        return retry(once, backoff(0.1, 4, RETRY_SECONDS), lambda error: isinstance(error, Busy))

    def find(self, path: str, **query: str | int) -> Json | None:
        with suppress(Absent):
            return self.request("GET", path, None, **query)
        return None

    def items(self, path: str, **query: str | int) -> Iterator[Json]:
        while True:
            page = self.request("GET", path, None, limit=_PAGE_SIZE, **query)
            yield from page["items"]
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    def events(self, path: str, seconds: int, **query: str | int) -> Iterator[Json]:
        """One watch, which may end at any time."""
        with self._response(
            "GET", path, None, query | {"watch": "true", "timeoutSeconds": seconds}
        ) as response:
            rest = b""
            for chunk in response.stream(2**16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def port_forward(self, pod_path: str, port: int) -> Any:
        """A socket."""
        from kubernetes.stream import ws_client
        from websocket import WebSocketException

        from finetune.cluster.tunnel import Tunnel

        url = ws_client.get_websocket_url(f"{self.server}{pod_path}/portforward?ports={port}")
        self._wait_as_asked()
        try:
            return Tunnel(ws_client.create_websocket(self._client.configuration, url, self._login()))
        except (WebSocketException, OSError) as error:
            self._note_retry_after(getattr(error, "resp_headers", None) or {})
            if getattr(error, "status_code", None) == 403:
                raise _denied("a port-forward to the job's pod is forbidden") from None
            raise ConnectionError(one_line(str(error))) from None

    def _login(self) -> dict[str, str]:
        token = self._client.configuration.auth_settings().get("BearerToken", {}).get("value")
        return {"authorization": token} if token else {}

    @contextmanager
    def _response(self, method: str, path: str, body: Json | None, query: Json) -> Iterator[Any]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self._wait_as_asked()
        try:
            response = self._client.rest_client.pool_manager.request(
                method,
                f"{self.server}{path}?{urlencode(query)}",
                body=body and json.dumps(body),
                headers=self._login() | {"Content-Type": kind, "Accept": "application/json"},
                timeout=_TIMEOUT,
                preload_content=False,
            )
            self._has_answered = True
            self._note_retry_after(response.headers)
            with response:
                if response.status >= 400:
                    raise self._refusal(response.status, response.read().decode(errors="replace"))
                yield response
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error
            if self._has_answered or _is_broken(error):
                problem = f"The connection to the cluster at {self.server} keeps breaking: {cause}."
                raise Busy(one_line(problem)) from None
            raise ClusterUnreachable(
                one_line(f"The cluster at {self.server} does not answer: {cause}. Check the context.")
            ) from None

    def _note_retry_after(self, headers: Any) -> None:
        if (asked := headers.get("retry-after", "")).isdecimal():
            self._not_before = time.monotonic() + min(int(asked), RETRY_SECONDS)

    def _wait_as_asked(self) -> None:
        time.sleep(max(0, self._not_before - time.monotonic()))

    def _refusal(self, status: int, text: str) -> FineTuneError:
        with suppress(ValueError, KeyError):
            text = json.loads(text)["message"]
        text = one_line(text)
        if status == 401:
            return PermissionDenied(f"The cluster at {self.server} does not accept your login. Log in again.")
        if status == 403:
            return _denied(text)
        if status == 429 or status >= 500:
            return Busy(f"The cluster at {self.server} answers {status}: {text}")
        if status == 422:
            text = re.sub(r'^\S+ "[^"]*" is invalid: \[?|Invalid value: "object": |\]$', "", text)
        return {404: Absent, 409: Conflict}.get(status, InvalidJob)(text)


def _is_broken(error: Exception) -> bool:
    """Whether a server took the connection. One that refuses it at first is more likely the wrong one."""
    if isinstance(error, urllib3.exceptions.SSLError):
        return isinstance(error.args[0], ssl.SSLEOFError)
    return isinstance(error, urllib3.exceptions.ProtocolError | urllib3.exceptions.ReadTimeoutError)


def _require_plugin(config: Any, user: str | None) -> None:
    """The official client only logs that it is missing, and goes on without a login."""
    found = config["users"].get_with_name(user, safe=True) if user and "users" in config else None
    if found and "exec" in found["user"]:
        command = found["user"]["exec"]["command"]
        if os.sep not in command and not shutil.which(command):
            raise PermissionDenied(
                f"Your kubeconfig logs in with {command}, which is not on the PATH. Install it."
            )


def _denied(cause: str) -> PermissionDenied:
    return PermissionDenied(f"No permission: {cause}. Ask for the role finetune-editor in the namespace.")
