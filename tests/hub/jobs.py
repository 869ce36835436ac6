"""Runs in a process of its own, since the Hub's client reads its address only on import."""

import os


def use_hub(port, cache):
    proxies = dict.fromkeys(["http_proxy", "https_proxy"], "http://127.0.0.1:1") | {"no_proxy": "127.0.0.1"}
    os.environ.update(
        proxies,
        HF_ENDPOINT=f"http://127.0.0.1:{port}",
        HF_HUB_OFFLINE="0",
        HF_HUB_DISABLE_XET="1",
        HF_HOME=str(cache),
    )
    os.environ.pop("HF_HUB_CACHE", None)


def attempt(workspace, token, stop_after, changes):
    from tests.engine.runs import config_for, train

    os.environ["HF_TOKEN"] = token
    config = config_for(workspace, **changes)
    train(config, stop_after)
    return config.encoded.dataset
