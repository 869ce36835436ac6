"""What `decide` does over many reconciles: its counts, its clocks and its pauses."""

from dataclasses import replace
from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from finetune_api.status import Status
from finetune_operator.decide.decision import decide
from tests.operator.builders import (
    NOW,
    acts,
    admitted,
    condition,
    evicted,
    job,
    observed,
    pod,
    rayjob,
    report,
    unschedulable,
    workload,
)

NO_IMAGE = pod(state={"waiting": {"reason": "ImagePullBackOff"}})


class Story:
    """The builders' ages are negative for what happens after its beginning."""

    def __init__(self, **changes):
        self.job, self.status = job(**changes), Status()

    def at(self, second, **facts):
        seen = observed(self.job.replace(status=self.status), **facts)
        decision = decide(replace(seen, now=NOW + timedelta(seconds=second)))
        self.status = Status.model_validate(decision.status.to_json())
        return decision

    def until_it_changes(self, second, **facts):
        """Reconciles whenever it is asked to, and returns the second at which the phase changed."""
        decision = self.at(second, **facts)
        phase = self.status.phase
        while self.status.phase == phase:
            second += decision.recheck_seconds
            decision = self.at(second, **facts)
        return second


@given(
    st.lists(
        st.tuples(st.integers(1, 5000), st.integers(1, 5000), st.lists(st.floats(0, 1), max_size=3)),
        max_size=4,
    )
)
def test_gpu_time_is_that_of_the_admissions_whenever_the_operator_looks(admissions):
    story, clock, past = Story(compute={"workers": 2, "gpusPerWorker": 4}), 0, 0
    for waited, held, looks in admissions:
        clock += waited
        for share in sorted(looks):
            holding = admitted(-clock, accumulatedPastExecutionTimeSeconds=past)
            story.at(clock + int(share * held), rayjob=rayjob("Running"), workload=holding)
        clock, past = clock + held, past + held
    story.at(
        clock + 9, rayjob=rayjob(), workload=evicted("Preempted", accumulatedPastExecutionTimeSeconds=past)
    )

    assert (story.status.usage.gpu_seconds if story.status.usage else 0) == 8 * past


def test_a_count_alone_is_stored_once_a_minute_and_an_end_that_was_missed_stops_it():
    story = Story(compute={"gpusPerWorker": 1})
    facts = {"rayjob": rayjob("Running"), "workload": admitted(), "flavor_accelerator": "nvidia-l4"}
    counts = [story.at(second, **facts).status.usage.gpu_seconds for second in (0, 59, 60, 61)]
    assert (counts, story.status.usage.accelerator) == ([0, 0, 60, 60], "nvidia-l4")

    finished = workload(condition("Admitted"), condition("Finished", age=-100))
    story.at(9999, rayjob=rayjob("Complete"), workload=finished)
    assert (story.status.usage.gpu_seconds, story.status.usage.counted_time) == (100, None)


def test_a_bad_image_fails_in_its_time_across_kueues_rounds_and_is_no_preemption():
    story, facts = (
        Story(limits={"startSeconds": 3000}),
        {"rayjob": rayjob("Initializing"), "pods": [NO_IMAGE]},
    )
    for second in range(0, 1800, 60):
        story.at(second, workload=admitted(), **facts)
    timed_out = {"accumulatedPastExecutionTimeSeconds": 1800, "evictions": {"PodsReadyTimeout": 1}}
    story.at(1800, rayjob=rayjob(), workload=evicted("PodsReadyTimeout", **timed_out))
    assert (story.status.reason, "some/image" in story.status.message) == ("PodsNotReady", True)
    story.at(4999, rayjob=rayjob(), workload=workload(condition("QuotaReserved"), **timed_out))

    assert story.until_it_changes(5000, workload=admitted(-5000, **timed_out), **facts) == 6200
    assert (story.status.phase, story.status.reason, story.status.preemptions) == (
        "Failed",
        "ImagePullFailed",
        0,
    )


def test_a_start_is_not_timed_while_the_operator_is_away():
    story, facts = Story(), {"rayjob": rayjob("Initializing"), "workload": admitted()}
    story.at(0, **facts)
    assert story.at(86_400, **facts).status.phase == "Starting"


def test_a_stock_out_pauses_ever_longer_and_spends_no_running_time():
    story, second, pauses = Story(limits={"runningSeconds": 1000, "startSeconds": 10}), 0, []
    training = {"rayjob": rayjob("Running"), "workload": admitted(), "pods": [pod()], "report": report()}
    for second in (0, 400):
        story.at(second, **training)
    for number in range(6):
        waiting = {"workload": admitted(-second, uid=str(number)), "pods": [unschedulable(-second)]}
        released = story.until_it_changes(second, rayjob=rayjob("Initializing"), **waiting)
        assert (released - second, story.status.reason) == (900, "Unschedulable")
        assert acts(story.at(released + 1)) == []
        second = int((story.status.requeue_time - NOW).total_seconds())
        pauses.append(second - released)
        created = story.at(second).actions[-1].body
        assert created["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] == "600"

    assert pauses == [60, 120, 240, 480, 900, 900]
    assert story.at(second, **training).status.requeues == 0


def test_kueues_deadline_is_not_final_where_it_counted_the_wait_for_nodes():
    story = Story(limits={"runningSeconds": 1000})
    story.at(0, rayjob=rayjob("Initializing"), workload=admitted(), pods=[unschedulable()])
    for second in (700, 990):
        story.at(second, rayjob=rayjob("Running"), workload=admitted(), pods=[pod()], report=report())
    over = evicted("DeactivatedDueToMaximumExecutionTimeExceeded", active=False)

    assert acts(story.at(1000, rayjob=rayjob(), workload=over)) == ["Delete rayjobs"]
    assert (
        story.at(1060).actions[-1].body["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] == "700"
    )


def test_a_replaced_rayjob_gets_no_time_that_is_spent():
    story = Story(limits={"runningSeconds": 100})
    for second in (0, 90):
        story.at(second, rayjob=rayjob("Running"), workload=admitted())
    assert story.at(100).status.reason == "DeadlineExceeded"
