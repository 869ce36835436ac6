"""Where objects are in the API."""

from urllib.parse import quote

from finetune_api.job import API_VERSION, PLURAL

KUEUE = "/apis/kueue.x-k8s.io/v1beta2"


def jobs(namespace: str | None, name: str | None = None) -> str:
    return within(f"/apis/{API_VERSION}", namespace, PLURAL, name)


def within(root: str, namespace: str | None, plural: str, name: str | None = None) -> str:
    parts = [*(("namespaces", namespace) if namespace else ()), plural, *((name,) if name else ())]
    return "/".join([root, *(quote(part, safe="") for part in parts)])
