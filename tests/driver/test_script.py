import json
import time

from finetune_runtime.driver.script.api import ScriptApi
from tests.driver.attempts import Attempt, attempt_at, result_in
from tests.scripts import custom

SCRIPT = custom(script="train.py")
COUNTING = """
import pathlib, tempfile, time
import finetune_script as job

saved = job.latest_checkpoint()
first = step = int((saved / "deep/step").read_text()) if saved else 0
while step < 40:
    step += 1
    job.must_stop()
    job.report(step, 40, loss=1 / step, metrics={"seen": step, "broken": float("nan")})
    while step == 10 and not job.must_stop():
        time.sleep(0.01)
    if job.must_stop():
        folder = pathlib.Path(tempfile.mkdtemp(), "deep")
        folder.mkdir()
        (folder / "step").write_text(str(step))
        job.save_checkpoint(folder.parent, step)
        break  # and returns as if it had finished
pathlib.Path(job.run_folder()).mkdir(exist_ok=True)
pathlib.Path(job.run_folder(), "last").write_text(str(step))
"""
RANKS = """
import pathlib, subprocess, sys
import finetune_script as job

ask = [sys.executable, "-c", "import finetune_script; print(finetune_script.latest_checkpoint())"]
for step in (1, 2):
    job.save_checkpoint("model", step)
    ranks = [subprocess.Popen(ask, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    (copy,) = {pathlib.Path(rank.communicate()[0].strip()) for rank in ranks}
    assert (copy / "model.safetensors").read_bytes() == pathlib.Path("model/model.safetensors").read_bytes()
    assert list(copy.parent.iterdir()) == [copy] and f"{step:08d}" in copy.name
"""


def steps_in(workspace):
    return [json.loads(line)["step"] for line in (workspace / "run/metrics.jsonl").read_text().splitlines()]


def test_a_script_that_returns_when_evicted_has_not_finished(workspace):
    (workspace / "train.py").write_text(COUNTING)
    with Attempt(workspace, **SCRIPT) as attempt:
        attempt.until_step(10)
        assert attempt.stop().message == "Saved and stopped."
    attempt_at(workspace, **SCRIPT)

    expected = {"formatVersion": 1, "steps": 40, "resumedFromStep": 10, "metrics": {"seen": 40}}
    assert result_in(workspace).to_json() == expected
    assert steps_in(workspace) == list(range(1, 41))
    assert (workspace / "run/output/last").read_text() == "40"


def test_a_script_that_stops_reporting_has_stalled(workspace):
    (workspace / "train.py").write_text(
        "import finetune_script, time\nfinetune_script.report(7)\ntime.sleep(600)"
    )
    end = attempt_at(workspace, limits={"stallSeconds": 1}, **SCRIPT)
    assert end.message == "The script has reported nothing for 1 s, since step 7."


def test_the_ranks_of_a_pod_share_one_copy_of_a_checkpoint(workspace):
    (workspace / "train.py").write_text(RANKS)
    end = attempt_at(workspace, **SCRIPT)
    assert end.reason == "Completed", end.message


def test_no_point_is_lost_or_repeated_when_requests_or_their_answers_are(workspace, monkeypatch):
    take, calls = ScriptApi._take_heartbeat, iter(range(10**9))

    def unreliable(api, request):
        if (fate := next(calls) % 3) == 0:
            raise ConnectionError
        answer = take(api, request)
        if fate == 1:
            raise ConnectionError
        return answer

    monkeypatch.setattr(ScriptApi, "_take_heartbeat", unreliable)
    reports = "for step in (1, 2, 3): finetune_script.report(step, metrics={'seen': step})"
    (workspace / "train.py").write_text(f"import finetune_script\n{reports}")
    attempt_at(workspace, **SCRIPT)

    assert steps_in(workspace) == [1, 2, 3]
    assert result_in(workspace).metrics == {"seen": 3}


def test_slow_work_on_a_scripts_behalf_is_not_its_silence(workspace, monkeypatch):
    monkeypatch.setattr(ScriptApi, "_describe_latest", lambda *_: time.sleep(3))
    script = "import finetune_script as job, time\njob.report(1)\njob.latest_checkpoint()\ntime.sleep(0.5)"
    (workspace / "train.py").write_text(script)
    assert attempt_at(workspace, limits={"stallSeconds": 2}, **SCRIPT).reason == "Completed"
