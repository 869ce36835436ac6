"""The API server, in plain JSON. The official client supplies the login and the connection."""

import asyncio
import json
import os
import time
from typing import Self

import aiohttp
from kubernetes.aio import client, config

from finetune_api.base import Json
from finetune_operator.kinds import Kind

TIMEOUT_SECONDS = 30
_PAGE_SIZE = 1000
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_LONGEST_PAUSE_SECONDS = 10


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 if there was no answer."""


class Kube:
    def __init__(self, api: client.ApiClient) -> None:
        self._api = api
        self._paused_until = 0.0

    @classmethod
    async def log_in(cls) -> Self:
        # Otherwise each request looks for a proxy and a .netrc, in threads: a quarter of all CPU time.
        configuration = client.Configuration(client_session_kwargs={"trust_env": False})
        configuration.disable_strict_ssl_verification = True  # see `_Login` in informers.py
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(client_configuration=configuration)
        return cls(client.ApiClient(configuration))

    async def close(self) -> None:
        await self._api.close()

    async def request(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        """After a 429, all requests wait as long as it asks."""
        await asyncio.sleep(max(0, self._paused_until - time.monotonic()))
        return await self.request_now(method, path, body, query)

    async def request_now(
        self, method: str, path: str, body: Json | None, query: Json, accept: str = "application/json"
    ) -> Json:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, _, _ = await self._api.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": accept, "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        try:
            response = await self._api.call_api(method, url, headers, body, _request_timeout=TIMEOUT_SECONDS)
            content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"no answer to {method} {path}: {error!r}") from error
        is_json = "json" in response.headers.get("Content-Type", "")
        answer: Json = json.loads(content) if is_json else {"message": content.decode(errors="replace")}
        if response.status == 429:
            asked = response.headers.get("Retry-After", "")
            self._paused_until = time.monotonic() + min(
                int(asked) if asked.isdecimal() else 1, _LONGEST_PAUSE_SECONDS
            )
        if response.status >= 400:
            raise ApiError(response.status, answer.get("message", ""))
        return answer

    async def find(self, path: str) -> Json | None:
        try:
            return await self.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def versions(self, kind: Kind, namespaces: list[str]) -> tuple[dict[str, int], int] | None:
        """Each watched object's version by its UID, and a version that the listing is no older than. None if
        the kind is not installed."""
        listed, versions = {}, []
        for namespace in namespaces if namespaces and kind.namespaced else [""]:
            query = {"limit": _PAGE_SIZE, "labelSelector": kind.owner_label or "", "continue": ""}
            while True:
                try:
                    page = await self.request_now("GET", kind.path(namespace), None, query, _ONLY_METADATA)
                except ApiError as error:
                    if error.status == 404:
                        return None
                    raise
                for item in page["items"] or []:
                    listed[item["metadata"]["uid"]] = int(item["metadata"]["resourceVersion"])
                query["continue"] = page["metadata"].get("continue")
                if not query["continue"]:
                    break
            versions.append(int(page["metadata"]["resourceVersion"]))
        return listed, min(versions)
