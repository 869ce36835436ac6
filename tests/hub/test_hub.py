import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest

from finetune_api.reasons import JobError
from tests.hub import jobs
from tests.hub.server import TOKEN, Hub, Repo
from tests.samples import write_model

CARD = b"""---
configs:
- config_name: small
  data_files: [{split: train, path: small/*.csv}, {split: test, path: held/dev.csv}]
- config_name: large
  data_files: [{split: train, path: large/*.csv}]
---
"""


@pytest.fixture(scope="module")
def hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture(scope="module")
def process(hub, tmp_path_factory):
    arguments = hub.server_port, tmp_path_factory.mktemp("hub-cache")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), jobs.use_hub, arguments) as process:
        yield process


@pytest.fixture
def attempt(process, workspace):
    def attempt(token="", stop_after=None, **changes):
        return process.submit(jobs.attempt, workspace, token, stop_after, changes).result()

    return attempt


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_name_that_the_hub_does_not_know(attempt):
    with pytest.raises(JobError, match=r"spec\.model\.name: org/typo .* Check the spelling"):
        attempt(model={"name": "org/typo"})


def test_a_gated_model_needs_the_token_which_is_written_nowhere(hub, attempt, workspace):
    hub.repos["org/gated"] = Repo(gated=True).commit(files_of(workspace / "model"))
    with pytest.raises(JobError, match="gated model needs HF_TOKEN"):
        attempt(model={"name": "org/gated"})

    attempt(TOKEN, model={"name": "org/gated"})

    assert not any(TOKEN.encode() in path.read_bytes() for path in workspace.glob("run/**/*.*"))


def test_a_new_commit_does_not_reach_a_run_that_has_begun(hub, attempt, workspace):
    repo = hub.repos["org/moving"] = Repo().commit(files_of(workspace / "model"))
    model = {"name": "org/moving", "lora": {}}
    attempt(run="unbroken", model=model)
    attempt(stop_after=3, model=model)
    write_model(workspace / "model", dtype="bfloat16")
    repo.commit(files_of(workspace / "model"))

    resumed, fresh = attempt(attempt=2, model=model), attempt(run="fresh", model=model)

    assert [resumed.revision, fresh.revision] == list(repo.commits)
    assert (
        files_of(workspace / "run/model")
        == files_of(workspace / "unbroken/model")
        != files_of(workspace / "fresh/model")
    )


def test_a_data_set_by_config_and_split_or_by_file(hub, attempt, workspace):
    train, dev = ((workspace / name).read_bytes() for name in ("train.csv", "dev.csv"))
    files = {"small/a.csv": train, "held/dev.csv": dev, "large/a.csv": train, "large/b.csv": train}
    hub.repos["datasets/org/rows"] = Repo().commit(files | {"README.md": CARD})
    address = "hf://datasets/org/rows"

    small = attempt(
        stop_after=1,
        data={"train": f"{address}?config=small", "validation": f"{address}?config=small&split=test"},
    )
    large = attempt(stop_after=1, run="large", data={"train": f"{address}/large/*.csv"})

    assert (small.rows["train"], small.rows["validation"], large.rows["train"]) == (100, 31, 200)
    for location, message in (
        (address, "Please pick one among the available configs"),
        (f"{address}?config=large&split=dev", "there is no split 'dev'. Set split= to one of: train"),
        (f"{address}?subset=large", "'subset' means nothing here"),
        ("hf://datasets/org/typo", "needs HF_TOKEN"),
        ("hf://datasets/org/typo/rows.csv", "cannot read"),
    ):
        with pytest.raises(JobError, match=message):
            attempt(run="refused", data={"train": location})


def test_the_model_is_published_privately_with_its_card(hub, attempt, workspace):
    attempt(TOKEN, publish={"repo": "team/intents"})

    repo = hub.repos["team/intents"]
    assert repo.private
    assert repo.at("main")[1] == files_of(workspace / "run/model")
    card = (workspace / "run/model/README.md").read_text()
    assert "pipeline_tag: text-classification" in card
    assert "| accuracy |" in card
    assert str(workspace) not in card
    assert "train.csv" not in card


def test_a_repository_that_is_public_or_anothers_is_refused_before_training(hub, attempt, workspace):
    repo = hub.repos["team/open"] = Repo().commit(
        {"model-00001-of-00002.safetensors": b"old", "LICENSE": b"."}
    )
    for token, name, message in (
        (TOKEN, "team/open", "team/open is public"),
        (TOKEN, "others/new", "can make repositories only for team"),
        ("hf_wrong", "team/new", "the Hub answers 401"),
    ):
        with pytest.raises(JobError, match=message):
            attempt(token, publish={"repo": name})
    assert not (workspace / "run").exists()

    attempt(TOKEN, publish={"repo": "team/open", "private": False})
    assert repo.at("main")[1] == files_of(workspace / "run/model") | {"LICENSE": b"."}


def test_a_repository_made_public_meanwhile_gets_nothing(hub, attempt):
    attempt(TOKEN, stop_after=1, publish={"repo": "team/late"})
    repo = hub.repos["team/late"] = Repo().commit({})
    with pytest.raises(JobError, match="team/late is public"):
        attempt(TOKEN, attempt=2, publish={"repo": "team/late"})
    assert repo.at("main")[1] == {}


def test_a_token_that_may_not_write_there_is_refused_before_training(hub, attempt, workspace, monkeypatch):
    hub.repos["team/locked"] = Repo(private=True, writable=False).commit({})
    rights = {"team": "repo.content.read", "lab": "repo.write", "guests": "repo.write"}
    scoped = [{"entity": {"name": name}, "permissions": [right]} for name, right in rights.items()]
    account = {
        "name": "team",
        "orgs": [{"name": "lab", "roleInOrg": "write"}, {"name": "guests", "roleInOrg": "read"}],
        "auth": {"accessToken": {"role": "fineGrained", "fineGrained": {"scoped": scoped}}},
    }
    monkeypatch.setattr(hub, "account", account)

    for name, message in (
        ("team/locked", "403"),
        ("team/new", "only for lab\\."),
        ("guests/new", "only for lab\\."),
    ):
        with pytest.raises(JobError, match=message) as refusal:
            attempt(TOKEN, publish={"repo": name})
        assert refusal.value.reason == "PublishRefused"
    assert not (workspace / "run").exists()
    attempt(TOKEN, stop_after=1, publish={"repo": "lab/new"})


def test_weights_that_arrive_cut_short_are_an_outage_and_absent_ones_a_mistake(hub, attempt, workspace):
    files = files_of(workspace / "model")
    cut = hub.repos["org/cut"] = Repo(sends_weights=False).commit(files)
    hub.repos["org/hollow"] = Repo().commit(
        {n: data for n, data in files.items() if n != "model.safetensors"}
    )

    for name, reason in (("org/hollow", "BadModel"), ("org/cut", "HubUnreachable")):
        with pytest.raises(JobError) as failure:
            attempt(run=reason, model={"name": name})
        assert failure.value.reason == reason
    cut.sends_weights = True
    attempt(run="HubUnreachable", attempt=2, model={"name": "org/cut"})
