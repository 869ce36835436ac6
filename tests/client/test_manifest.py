import codecs
from pathlib import Path

import pytest

from finetune.manifest import load_job
from finetune_api.reasons import JobError
from tests.spec_cases import ACCEPTED, REFUSED, manifest_text

EXAMPLES = Path(__file__).parents[2] / "examples"
CLEAN = manifest_text("training", "{learningRate: 2e-5}")
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "job.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_job(path)

    return load


@pytest.mark.parametrize(("section", "text", "field", "value"), ACCEPTED)
def test_values_are_read_as_kubectl_reads_them(load, section, text, field, value):
    assert load(manifest_text(section, text)).spec.to_json()[section][field] == value


@pytest.mark.parametrize(("section", "text", "message"), REFUSED)
def test_a_bad_spec_names_its_field(load, section, text, message):
    with pytest.raises(JobError) as refusal:
        load(manifest_text(section, text))
    assert message in refusal.value.message


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        f"---\nkind: ConfigMap\n---\n{CLEAN}---\n",
    ],
)
def test_the_way_it_is_saved_does_not_matter(load, content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds 0 objects"),
        (f"{CLEAN}---\n{CLEAN}", "holds 2 objects"),
        (CLEAN + "  training: {epochs: 1}\n", "line 9: not valid YAML: training is given twice"),
        (CLEAN + "\tqueue: {}\n", "line 9: not valid YAML"),
        (b"caf\xe9: 1", "UTF-8"),
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        (BOMB, "100,000 values"),
        ("[" * 2000, "nested too deeply"),
        (manifest_text("training", "{learningRate: .inf}"), "learningRate"),
        (BOMB + "? *a59\n: 1", "line 60: not valid YAML: a key is a list"),
        (BOMB.replace("[x]", "{x: 1}").replace("[*", "{<<: [*").replace("]\n", "]}\n"), "holds 0 objects"),
        ("a: !!bool maybe", "a value does not fit its tag"),
    ],
    ids=range(12),
)
def test_a_bad_file_is_explained(load, content, message):
    with pytest.raises(JobError, match=message):
        load(content)


def test_the_demo_differs_from_the_cluster_example_only_in_its_places():
    def placeless(name):
        job = load_job(EXAMPLES / "support-intents" / name)
        return job.model_dump(exclude={"spec": {"output": True, "data": {"train", "validation"}}})

    assert placeless("local.yaml") == placeless("cluster.yaml")
