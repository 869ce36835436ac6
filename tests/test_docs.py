"""Every page's code and links. tests/cluster runs the README's and the guides' commands."""

import re
import shlex

import pytest
import yaml

from finetune import FineTuneJob
from finetune.cli import main
from tests.manual import PAGES, ROOT, blocks
from tests.samples import manifest, merged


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
