"""The operator and the SDK, against an API server that fails them."""

import copy
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests

from finetune import Client, ClusterUnreachable
from finetune_operator.kinds import JOBS, RAYJOBS
from tests.cluster.bad_network import BadNetwork
from tests.cluster.cluster import NAMESPACE, write_kubeconfig
from tests.cluster.control_plane import CRDS, TOKEN, ControlPlane, acts, answers
from tests.waiting import until

TAKEOVER_SECONDS = 20


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as started:
        yield started


def serves(plane, name, seconds=60):
    plane.submit(name)
    until(lambda: plane.status(name).get("rayJob"), seconds)


@contextmanager
def acting(plane, *arguments, **settings):
    """Ends it as Kubernetes does, so that the next need not wait for the lease."""
    with plane.operator(*arguments, **settings) as operator:
        until(lambda: acts(operator), 60)
        yield operator
        operator.terminate()
        assert operator.wait(15) == 0


@contextmanager
def crd_changed(plane, name, change):
    def replace(spec):
        plane.call("PATCH", f"{CRDS}/{name}", {"spec": spec})
        time.sleep(2)  # the API server applies a schema a moment after it has stored it

    spec = plane.call("GET", f"{CRDS}/{name}")["spec"]
    changed = copy.deepcopy(spec)
    change(changed["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"])
    replace(changed)
    try:
        yield
    finally:
        replace(spec)


def test_the_second_replica_takes_over_from_one_that_freezes(plane):
    with acting(plane) as first, plane.operator() as second:
        until(lambda: answers(requests, f"{second.url}/readyz"), 60)
        assert not acts(second)

        first.send_signal(signal.SIGSTOP)
        serves(plane, "taken-over", TAKEOVER_SECONDS)
        first.send_signal(signal.SIGCONT)
        until(lambda: not acts(first), 5)
        assert acts(second)

        second.terminate()
        serves(plane, "handed-back", 6)


def test_the_operator_and_a_wait_ride_out_a_restart_of_the_api_server(plane):
    with acting(plane), ThreadPoolExecutor() as pool:
        serves(plane, "before-restart")
        seen = []
        waiting = pool.submit(Client(kubeconfig=plane.kubeconfig).wait, "before-restart", 120, seen.append)
        until(lambda: seen)

        plane.kill()
        time.sleep(5)
        plane.start()
        serves(plane, "after-restart")

        ended = {"status": {"phase": "Succeeded"}}
        plane.call("PATCH", f"{JOBS.path(NAMESPACE, 'before-restart')}/status", ended)
        assert waiting.result(30).status.phase == "Succeeded"


def test_it_backs_off_from_429s_and_then_catches_up(plane):
    with BadNetwork(plane) as network, acting(plane, network.kubeconfig) as operator:
        network.overloaded = True
        for number in range(20):
            plane.submit(f"throttled-{number}")
        time.sleep(12)
        assert answers(requests, f"{operator.url}/healthz")
        assert not plane.status("throttled-0")
        network.overloaded = False

        until(lambda: all(plane.status(f"throttled-{number}").get("rayJob") for number in range(20)), 30)
        assert 0 < network.refused < 250


def test_the_sdk_waits_as_a_429_asks(plane):
    plane.submit("asked-for")
    with BadNetwork(plane) as network, ThreadPoolExecutor() as pool:
        network.overloaded = True
        getting = pool.submit(Client(kubeconfig=network.kubeconfig).get, "asked-for")
        until(lambda: network.refused, interval=0.01)
        time.sleep(2.5)
        network.overloaded = False

        assert getting.result(30).name == "asked-for"
        assert network.refused <= 4  # its own pauses alone would make six tries


def test_a_silent_watch_is_opened_again_and_one_that_stays_so_fails_the_probe(plane):
    settings = {"silenceSeconds": 4, "resyncSeconds": 10}
    with BadNetwork(plane) as network, acting(plane, network.kubeconfig, **settings) as operator:
        network.silence_watches()
        serves(plane, "unheard", 15)
        assert answers(requests, f"{operator.url}/healthz")

    with BadNetwork(plane) as network, acting(plane, network.kubeconfig, resyncSeconds=1) as operator:
        time.sleep(1)
        network.silence_watches()
        plane.submit("never-heard")
        until(
            lambda: requests.get(f"{operator.url}/healthz").text == "the watch of finetunejobs is stuck", 20
        )


def test_a_kuberay_without_tokens_gets_no_job_until_it_is_upgraded(plane):
    with acting(plane):
        with crd_changed(
            plane, "rayjobs.ray.io", lambda spec: spec["rayClusterSpec"]["properties"].pop("authOptions")
        ):
            uid = plane.submit("unprotected")["metadata"]["uid"]
            until(lambda: plane.status("unprotected").get("reason") == "KubeRayTooOld", 20)
            assert not plane.call(
                "GET", f"{RAYJOBS.path(NAMESPACE)}?labelSelector=finetune.dev/job-uid={uid}"
            )["items"]
        until(lambda: plane.status("unprotected").get("reason") == "Submitted", 40)


def test_malformed_jobs_stall_no_other(plane):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    with (
        crd_changed(plane, "finetunejobs.finetune.dev", lambda spec: spec.update(checkpoint=anything)),
        acting(plane) as operator,
    ):
        plane.submit("unreadable", checkpoint={"keep": "many"})
        for number in range(20):  # more than there are workers, and each is refused by the API server
            plane.submit(f"refused-{number}", podTemplate={"spec": {"tolerations": "all"}})
        serves(plane, "sound", 10)

        assert "spec.checkpoint.keep" in plane.status("unreadable")["message"]
        until(lambda: plane.status("refused-0").get("reason") == "RayJobRefused", 10)
        assert answers(requests, f"{operator.url}/metrics")


def test_an_authority_that_only_python_finds_fault_with_is_trusted_and_no_other(plane, tmp_path):
    server, authority = plane.url.replace("127.0.0.1", "localhost"), str(plane.folder / "lax-ca.crt")
    with pytest.raises(requests.exceptions.SSLError, match="key usage"):
        requests.get(server, verify=authority, timeout=10)
    lax, other = (
        write_kubeconfig(tmp_path / name, TOKEN, {"server": server, "certificate-authority": file})
        for name, file in (("lax", authority), ("other", plane.certificate))
    )

    with acting(plane, lax):
        serves(plane, "lax")
    assert Client(kubeconfig=lax, namespace=NAMESPACE).get("lax").status.ray_job
    with pytest.raises(ClusterUnreachable, match="CERTIFICATE_VERIFY_FAILED"):
        Client(kubeconfig=other, namespace=NAMESPACE).get("lax")
