"""The operator's one port: progress reports, metrics and health."""

import hmac
import time
from contextlib import suppress

import aiohttp
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler
from pydantic import ValidationError

from finetune_api.job import JOB_UID_LABEL
from finetune_api.protocol import ProgressReport
from finetune_operator.controller.informers import Informers
from finetune_operator.controller.kube import ApiError, Kube
from finetune_operator.controller.leader_election import LeaderElector
from finetune_operator.controller.reconciler import Reconciler
from finetune_operator.decide.observed import nested_get
from finetune_operator.kinds import JOBS, PODS, TOKEN_REVIEWS
from finetune_operator.render.pod import REPORT_AUDIENCE
from finetune_operator.settings import Settings

MAX_REPORT_BYTES = 64 * 1024
_FORWARDED = "X-Finetune-Forwarded"
_REVIEW_AGAIN_SECONDS = 300


class Server:
    def __init__(
        self,
        controller: Reconciler,
        kube: Kube,
        informers: Informers,
        lease: LeaderElector,
        settings: Settings,
    ) -> None:
        self._informers, self._lease, self._settings = informers, lease, settings
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=2))
        self._controller, self._kube = controller, kube
        self._pods_by_token: dict[str, str] = {}
        self._tokens_forgotten_at = time.monotonic()

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_REPORT_BYTES)
        application.add_routes(
            [
                web.post("/reports", self._receive),
                web.get("/metrics", self._metrics),
                web.get("/healthz", self._health),
                web.get("/readyz", self._readiness),
            ]
        )
        application.on_cleanup.append(lambda _: self._session.close())
        return application

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        """They name every team and its spend, and any pod can reach this port."""
        if file := self._settings.metrics_token_file:
            expected = b"Bearer " + file.read_bytes().strip()  # the kubelet renews it
            if not hmac.compare_digest(
                request.headers.get("Authorization", "").encode(errors="replace"), expected
            ):
                raise web.HTTPUnauthorized(text="send the token of the Secret finetune-metrics")
        return await make_aiohttp_handler(self._controller.metrics.registry)(request)

    async def _health(self, _: web.Request) -> web.Response:
        if self._controller.queue.longest_hold() > self._settings.wedged_seconds:
            raise web.HTTPServiceUnavailable(text="a reconcile is stuck")
        if stale := self._informers.stale:
            raise web.HTTPServiceUnavailable(text=f"the watch of {next(iter(stale)).plural} is stuck")
        return web.Response(text="ok")

    async def _readiness(self, _: web.Request) -> web.Response:
        if not self._informers.filled.is_set():
            raise web.HTTPServiceUnavailable(text="still listing jobs")
        return web.Response(text="acting" if self._lease.held else "standing by")

    async def _receive(self, request: web.Request) -> web.Response:
        if not self._lease.held:
            return await self._forward(request)
        try:
            job_uid = await self._sender(request.headers.get("Authorization", "").removeprefix("Bearer "))
            self._controller.take_report(job_uid, ProgressReport.model_validate_json(await request.read()))
            status, text = 200, "ok"
        except web.HTTPException as refusal:
            status, text = refusal.status, refusal.text or ""
        except ValidationError:
            status, text = 400, "not a report"
        except ApiError:
            status, text = 503, "the token cannot be reviewed now"
        self._controller.metrics.reports.labels(status).inc()
        return web.Response(status=status, text=text)

    async def _forward(self, request: web.Request) -> web.Response:
        """The Service leads to every replica. The acting one judges the token itself."""
        holder = self._lease.other_holder
        if holder and _FORWARDED not in request.headers:
            headers = {"Authorization": request.headers.get("Authorization", ""), _FORWARDED: "1"}
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._session.post(
                    f"http://{holder}/reports", data=await request.read(), headers=headers
                ) as answer:
                    return web.Response(status=answer.status, text=await answer.text())
        return web.Response(status=503, text="no replica is acting")

    async def _sender(self, token: str) -> str:
        """The job whose pod the token is bound to. A report names no job, so it can change no other."""
        cache = self._controller.cache
        pod = cache.get(PODS, await self._pod_uid(token))
        job_uid: str = nested_get(pod, "metadata", "labels", JOB_UID_LABEL) or ""
        if pod not in cache.owned_by(cache.get(JOBS, job_uid), PODS):
            raise web.HTTPForbidden(text="not a pod of any FineTuneJob")
        return job_uid

    async def _pod_uid(self, token: str) -> str:
        if time.monotonic() - self._tokens_forgotten_at > _REVIEW_AGAIN_SECONDS:
            self._pods_by_token, self._tokens_forgotten_at = {}, time.monotonic()
        if known := self._pods_by_token.get(token):
            return known
        review = {"spec": {"token": token, "audiences": [REPORT_AUDIENCE]}}
        result = (await self._kube.request("POST", TOKEN_REVIEWS.path(), review))["status"] if token else {}
        pod_uids = nested_get(result, "user", "extra", "authentication.kubernetes.io/pod-uid")
        if not (result.get("authenticated") and REPORT_AUDIENCE in result.get("audiences", []) and pod_uids):
            raise web.HTTPUnauthorized(text="not a pod's token for this operator")
        self._pods_by_token[token] = pod_uid = str(pod_uids[0])
        return pod_uid
