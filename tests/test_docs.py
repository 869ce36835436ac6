"""Every page's code and links. tests/cluster runs the README's and the guides' commands."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from finetune import FineTuneJob
from finetune.cli import main
from tests.manual import PAGES, ROOT, block_with, blocks
from tests.samples import manifest, merged, write_csv, write_manifest


def everywhere(language):
    return [block for page in PAGES for block in blocks(page, language)]


@pytest.mark.parametrize(
    "text", [block for block in everywhere("yaml") if re.search("^spec:", block, re.MULTILINE)]
)
def test_manifests_and_parts_of_them_are_valid(text, tmp_path):
    given = yaml.safe_load(text)
    whole = manifest() | given if "task" in given["spec"] else merged(manifest(), given)
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(whole))
    FineTuneJob.from_file(tmp_path / "job.yaml").spec.check_consistency()


@pytest.mark.parametrize("line", re.findall(r"^finetune (.*)", "".join(everywhere("sh")), re.MULTILINE))
def test_commands_have_the_options_that_are_shown(line):
    name, *arguments = shlex.split(line, comments=True)
    main.commands[name].make_context(name, arguments)


def test_every_command_is_listed():
    page = (ROOT / "docs/commands.md").read_text()
    assert [name for name in main.commands if not re.search(rf"`{name}[ `]", page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_task_that_the_manual_adds_trains(workspace, tmp_path):
    """In a copy of the source, changed only as the manual says."""
    folders = [shutil.copytree(ROOT / name, tmp_path / name) for name in ("api", "runtime")]
    descriptors = tmp_path / "api/finetune_api/tasks.py"
    before, after = descriptors.read_text().split("TASKS = {")
    added = block_with("ANSWER_SCORING =", "docs/development.md", "python")
    descriptors.write_text(before + added + "TASKS = {" + after.replace("SFT,", "SFT, ANSWER_SCORING,"))
    module = block_with("class AnswerScoring", "docs/development.md", "python")
    (tmp_path / "runtime/finetune_runtime/tasks/answer_scoring.py").write_text(module)
    write_csv(
        workspace / "train.csv", [("a plum", "a fig", n) for n in range(20)], ("text", "textPair", "label")
    )
    job = write_manifest(workspace, task="answer-scoring", data={"validation": None})

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [sys.executable, "-m", "finetune", "run", job]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert re.search(r"^  mae +\d", done.stdout, re.MULTILINE), done.stderr
