"""A second, bare API server on loopback, which may be stopped and starved, and operators that run against it.

It has the test cluster's CRDs, and no controller.
"""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import requests

from finetune_api.crd import custom_resource_definition
from finetune_operator.kinds import JOBS, PODS, WATCHED
from tests.cluster.cluster import NAMESPACE, OPERATOR_NAMESPACE, core_object, get, write_kubeconfig
from tests.samples import manifest
from tests.services.servers import free_ports, running
from tests.waiting import until

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
TOKEN = "test-admin"
_BORROWED = [f"{kind.plural}.{kind.group}" for kind in WATCHED if kind not in (JOBS, PODS)]
_CERTIFICATES = (
    "-subj /CN=test -keyout tls.key -out tls.crt -addext subjectAltName=IP:127.0.0.1",
    # The name localhost is served under an authority without a key usage, as on MicroK8s.
    "-subj /CN=lax -keyout lax-ca.key -out lax-ca.crt",
    "-subj /CN=localhost -keyout lax.key -out lax.crt -CA lax-ca.crt -CAkey lax-ca.key"
    " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
)


def job_manifest(name, **changes):
    return manifest(name, root="s3://team/", output="s3://team/runs", **changes)


class ControlPlane(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.certificate = folder, str(folder / "tls.crt")
        self._port, self._etcd, self._peers = free_ports(3)
        self.url = f"https://127.0.0.1:{self._port}"
        self._session, self._server = requests.Session(), ExitStack()
        self._session.trust_env, self._session.verify = False, self.certificate
        self._session.headers["Authorization"] = f"Bearer {TOKEN}"
        self.kubeconfig = write_kubeconfig(
            folder / "kubeconfig", TOKEN, {"server": self.url, "certificate-authority": self.certificate}
        )

    def __enter__(self):
        for options in _CERTIFICATES:
            command = f"openssl req -x509 -newkey rsa:2048 -nodes {options}"
            subprocess.run(command.split(), cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters")
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd, self._peers))
        etcd = [
            "etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
        ]
        with ExitStack() as started:
            started.enter_context(running([*etcd, "--unsafe-no-fsync"], self.folder))
            started.push(self._server)
            self.start()
            self._fill()
            self.push(started.pop_all())
        return self

    def start(self):
        options = f"""
            --etcd-servers=http://127.0.0.1:{self._etcd} --bind-address=127.0.0.1 --secure-port={self._port}
            --advertise-address=192.0.2.1 --endpoint-reconciler-type=none
            --service-cluster-ip-range=10.97.0.0/24 --authorization-mode=RBAC
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv
            --service-account-issuer=https://test --service-account-key-file=tls.crt
            --service-account-signing-key-file=tls.key --tls-sni-cert-key=lax.crt,lax.key
        """
        self._server.enter_context(running(["kube-apiserver", *options.split()], self.folder))
        until(lambda: answers(self._session, f"{self.url}/readyz"), 60)

    def kill(self):
        self._server.close()

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self._session.request(method, self.url + path, json=body, headers={"Content-Type": kind})
        assert answer.ok, answer.text
        return answer.json()

    def submit(self, name, **changes):
        return self.call("POST", JOBS.path(NAMESPACE), job_manifest(name, **changes))

    def status(self, name):
        return self.call("GET", JOBS.path(NAMESPACE, name)).get("status", {})

    def metrics(self):
        return self._session.get(f"{self.url}/metrics").text

    @contextmanager
    def operator(self, kubeconfig=None, command=("-m", "finetune_operator"), **settings):
        """Gives its process, with its `url`."""
        (port,) = free_ports(1)
        (folder := self.folder / f"operator-{port}").mkdir()
        variables = {
            "KUBECONFIG": kubeconfig or self.kubeconfig,
            "FINETUNE_SETTINGS": json.dumps(settings | {"port": port}),
        }
        environment = [f"{name}={value}" for name, value in variables.items()]
        with running(["env", *environment, sys.executable, *command], folder) as process:
            process.url = f"http://127.0.0.1:{port}"
            try:
                yield process
            except Exception:
                print((folder / "server.log").read_text()[-6000:])
                raise

    def _fill(self):
        for namespace in (NAMESPACE, OPERATOR_NAMESPACE):
            self.call("POST", "/api/v1/namespaces", core_object("Namespace", namespace))
        self.call(
            "POST",
            f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts",
            core_object("ServiceAccount", "default"),
        )
        for crd in (custom_resource_definition(), *get("crd", *_BORROWED)["items"]):
            spec = crd["spec"] | {
                "conversion": None,
                "versions": [v for v in crd["spec"]["versions"] if v["storage"]],
            }
            self.call("POST", CRDS, {"metadata": {"name": crd["metadata"]["name"]}, "spec": spec})
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            until(lambda path=path: answers(self._session, self.url + path), 30)


def answers(session, url):
    with suppress(requests.ConnectionError):
        return session.get(url, timeout=10).ok
    return False


def acts(operator):
    return (
        answers(requests, f"{operator.url}/readyz")
        and requests.get(f"{operator.url}/readyz").text == "acting"
    )
