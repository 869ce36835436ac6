"""The API server, in plain JSON. The official client supplies the login and the connection."""

import json
import os
from typing import Self

import aiohttp
from kubernetes.aio import client, config

from finetune_api.base import Json
from finetune_operator.kinds import Kind

TIMEOUT_SECONDS = 30
_PAGE_SIZE = 500


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 if there was no answer."""


class Kube:
    def __init__(self, api: client.ApiClient) -> None:
        self._api = api

    @classmethod
    async def log_in(cls) -> Self:
        configuration = client.Configuration()
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(client_configuration=configuration)
        return cls(client.ApiClient(configuration))

    async def close(self) -> None:
        await self._api.close()

    async def request(self, method: str, path: str, body: Json | None = None, **query: str | int) -> Json:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        _, url, headers, _, _ = await self._api.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": "application/json", "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        try:
            response = await self._api.call_api(method, url, headers, body, _request_timeout=TIMEOUT_SECONDS)
            content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"no answer to {method} {path}: {error!r}") from error
        is_json = "json" in response.headers.get("Content-Type", "")
        answer: Json = json.loads(content) if is_json else {"message": content.decode(errors="replace")}
        if response.status >= 400:
            raise ApiError(response.status, answer.get("message", ""))
        return answer

    async def find(self, path: str, **query: str | int) -> Json | None:
        try:
            return await self.request("GET", path, None, **query)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def list_all(self, kind: Kind) -> tuple[list[Json], str] | None:
        """All watched objects of a kind and the version they are of. None if the kind is not installed."""
        items: list[Json] = []
        query: dict[str, str | int] = {"limit": _PAGE_SIZE, "labelSelector": kind.owner_label or ""}
        while page := await self.find(kind.path(), **query):
            items += page["items"]
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]
        return None
