"""report.html in headless Chromium."""

import os
import re
import signal
import subprocess

from finetune_runtime.reporting.html.page import build_report
from finetune_runtime.run_folder.layout import RunFolder
from finetune_runtime.storage import storage_path
from tests.engine.runs import config_for, train
from tests.local.command import Run
from tests.samples import sample_rows, write_csv, write_manifest

HOSTILE = "</script><img src=x onerror=document.title='ran'>"


def rendered(page, profile):
    """The document once its scripts have run, without them."""
    options = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    options += ["--disable-background-networking", "--disable-component-update", f"--user-data-dir={profile}"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr"]
    options += ["--no-sandbox"] if os.geteuid() == 0 else []
    done = subprocess.run(
        ["chromium", *options, "--dump-dom", page.as_uri()], capture_output=True, text=True, check=True
    )
    assert "CONSOLE" not in done.stderr
    return re.sub(r"<script>.*?</script>", "", done.stdout, flags=re.DOTALL)


def test_a_preempted_classifiers_report(workspace, tmp_path):
    rows = [(text, HOSTILE if label == "bird" else label) for text, label in sample_rows(100)]
    write_csv(workspace / "train.csv", rows)
    write_csv(workspace / "dev.csv", [*rows[::4], ("my old owl", "fruit")])
    manifest = write_manifest(workspace, training={"epochs": 100})
    with Run(manifest, workspace / "run") as run:
        run.until_saved(14)
        run.process.send_signal(signal.SIGTERM)
        run.finish(130)
    with Run(manifest, workspace / "run") as run:
        run.finish()

    page = rendered(run.folder / "report.html", tmp_path / "profile")

    titles = re.findall(r'class="gtitle".*?>([^<]+)<', page)
    assert titles[:3] == ["Training loss", "Validation loss", "Validation accuracy"]
    assert page.count(">paused</text>") == len(titles) == 5
    assert "<title>run</title>" in page
    assert "<img" not in page
    mistakes = page.partition('id="mistakes"')[2]
    assert re.findall(r'class="text">(.*?)</td>', mistakes)[:3] == [
        "my old owl",
        "fruit",
        HOSTILE.replace("<", "&lt;").replace(">", "&gt;"),
    ]


def test_samples_and_images_are_shown(workspace, tmp_path):
    (workspace / "dev-images/red/0.png").rename(workspace / "dev-images/blue/0.png")
    pages = {}
    for task in ("sft", "image-classification"):
        train(config_for(workspace, task, task=task))
        (tmp_path / "page.html").write_bytes(build_report(RunFolder(storage_path(workspace / task))))
        pages[task] = rendered(tmp_path / "page.html", tmp_path / "profile")

    assert pages["sft"].count("&lt;|start|&gt;assistant") == 3
    assert '<img alt="" src="data:image/jpeg;base64,/9j/' in pages["image-classification"]
