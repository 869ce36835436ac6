import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune_api.protocol import Outcome, ProgressReport
from finetune_api.status import Execution, Phase, Scaling, Status
from finetune_operator.controller.events import events_for
from finetune_operator.decide.decision import decide
from finetune_operator.settings import Settings
from tests.operator.builders import (
    NOW,
    SUCCESS,
    acts,
    admitted,
    ago,
    condition,
    counted,
    evicted,
    inspector,
    job,
    observed,
    pending,
    pod,
    rayjob,
    report,
    unschedulable,
    workload,
)

BUSY = "insufficient unused quota for cpu in flavor a, 1 more needed"
TOO_SMALL = (
    "insufficient quota for nvidia.com/gpu in flavor {}, current podset request (9) > maximum capacity (8)"
)
NO_IMAGE = pod(state={"waiting": {"reason": "ImagePullBackOff"}})
NO_RAY = pod(state={"terminated": {"exitCode": 127, "message": "bash: ray: command not found\n"}})
CRASHED = job(status=Status(phase=Phase.STARTING, reason="RayNotStarting"))
ONCE = {"spec": {"accessModes": ["ReadWriteOnce"]}}
READ_MANY = {"spec": {"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}}
OUT_OF_TIME = workload(
    condition("Evicted", reason="DeactivatedDueToMaximumExecutionTimeExceeded"), active=False
)
SUSPENDED = workload(active=False, annotations={"finetune.dev/suspended": "true"})
MOVED, MOVE = job(queue={"name": "other"}), ["Patch rayjobs", "Patch workloads"]
NO_GPUS = "insufficient quota for nvidia.com/gpu in flavor cpu, request (1) > maximum capacity (0)"
OTHER_GPUS = "flavor l4 doesn't match node affinity"
HAS_RUN = job(status=Status(attempts=report().attempts))
LOW_ON_DISK = "The node was low on resource: ephemeral-storage. Container ray was using 76Gi, request is 0."
OVER_ITS_DISK = "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi."
PROVISIONING = [{"name": "dws", "state": "Pending", "message": "no capacity yet"}]


def waiting_for(seconds, **status):
    return job(status=Status(phase=Phase.QUEUED, phase_time=ago(seconds), **status))


def queued(of=None, **facts):
    return observed(of, **({"rayjob": rayjob(), "workload": pending(BUSY)} | facts))


def starting(age=0, **facts):
    return observed(**({"rayjob": rayjob("Initializing", age), "workload": admitted(age)} | facts))


def running(of=None, **facts):
    given = {"rayjob": rayjob("Running", jobStatus="RUNNING"), "workload": admitted(), "pods": [pod()]}
    return observed(of, **(given | facts))


def starting_for(seconds, reason="StartingPods", **changes):
    usage = counted(start_seconds=seconds)
    return job(status=Status(phase=Phase.STARTING, reason=reason, message="Why.", usage=usage), **changes)


def ended_by(reason, of=None):
    return running(of, report=ProgressReport(outcome=Outcome(reason=reason, message="Why.")))


def uploading(seconds, *annotations):
    names = dict.fromkeys(("finetune.dev/uploading", *annotations), "true")
    waiting = waiting_for(seconds)
    return observed(waiting.replace(metadata=waiting.metadata.replace(annotations=names)))


def rejected_by(controller):
    said = 'The workload is deactivated due to AdmissionCheck in Rejected state: "dws" (time is up)'
    rejected = evicted("DeactivatedDueToAdmissionCheck", said, active=False)
    return queued(workload=rejected, check_controllers={"dws": controller, "d": "example.com/budget"})


CREATES = ["Create networkpolicies", "Create rayjobs"]
CASES = {
    "new": (observed(), "Queued Submitted", CREATES),
    "no output": (observed(settings=Settings()), "Failed InvalidSpec", []),
    "local data": (observed(job(data={"train": "a.csv"})), "Failed InvalidSpec", []),
    "unknown predecessor": (observed(job(resumeFrom="gone")), "Failed InvalidSpec", []),
    "no KubeRay": (observed(kuberay_installed=False), "Queued KubeRayNotInstalled", []),
    "refused": (observed(refusal="denied"), "Queued RayJobRefused", CREATES),
    "no claim yet": (observed(claims={"data": None}), "Queued ClaimNotFound", []),
    "no claim ever": (observed(waiting_for(1801), claims={"data": None}), "Failed ClaimNotFound", []),
    "claim for one": (observed(claims={"data": ONCE}), "Queued Submitted", CREATES),
    "claim for two": (
        observed(job(compute={"workers": 2}), claims={"data": ONCE}),
        "Failed ClaimNotShared",
        [],
    ),
    "read-only data": (
        observed(job(compute={"workers": 2}), claims={"data": READ_MANY}),
        "Queued Submitted",
        CREATES,
    ),
    "read-only output": (
        observed(job(compute={"workers": 2}), claims={"models": READ_MANY}),
        "Failed ClaimNotShared",
        [],
    ),
    "no Kueue": (queued(workload=None, kueue_installed=False), "Queued KueueNotInstalled", []),
    "Kueue is slow": (queued(workload=None), "Queued Submitted", []),
    "Kueue ignores it": (queued(workload=None, rayjob=rayjob(age=61)), "Queued KueueNotInstalled", []),
    "Kueue is busy with older jobs": (
        queued(workload=None, rayjob=rayjob(age=600), last_taken=(ago(700).isoformat(), ago(1).isoformat())),
        "Queued Submitted",
        [],
    ),
    "Kueue has passed it over": (
        queued(workload=None, rayjob=rayjob(age=600), last_taken=(ago(2).isoformat(), ago(1).isoformat())),
        "Queued KueueNotInstalled",
        [],
    ),
    "no priority": (queued(workload=None, priority_exists=False), "Queued PriorityNotFound", []),
    "no queue": (queued(workload=pending("LocalQueue a doesn't exist")), "Queued QueueNotFound", []),
    "held queue": (queued(workload=pending("ClusterQueue a is inactive")), "Queued QueueInactive", []),
    "busy": (queued(), "Queued WaitingForQuota", []),
    "one flavor fits": (
        queued(workload=pending(f"{BUSY}, {TOO_SMALL.format('b')}")),
        "Queued WaitingForQuota",
        [],
    ),
    "too large": (
        queued(workload=pending(f"{BUSY}, {TOO_SMALL.format('a')}")),
        "Queued ExceedsQueueCapacity",
        [],
    ),
    "other GPUs": (
        queued(workload=pending("flavor a doesn't match node affinity")),
        "Queued NoMatchingHardware",
        [],
    ),
    "other GPUs, beside a flavor without any": (
        queued(workload=pending(f"{NO_GPUS}, {OTHER_GPUS}")),
        "Queued NoMatchingHardware",
        [],
    ),
    "no topology": (
        queued(workload=pending('Flavor "l4" does not support TopologyAwareScheduling')),
        "Queued NoMatchingHardware",
        [],
    ),
    "a full topology": (
        queued(workload=pending(f'topology "t" allows to fit only 1 out of 2 pod(s), {OTHER_GPUS}')),
        "Queued WaitingForQuota",
        [],
    ),
    "another team's queue": (
        queued(workload=pending("workload namespace doesn't match ClusterQueue selector")),
        "Queued QueueRefusesJob",
        [],
    ),
    "Kueue states it": (
        queued(workload=pending("Bypassed scheduling evaluation", "ExceedsMaxQuota")),
        "Queued ExceedsQueueCapacity",
        [],
    ),
    "what Kueue states wins": (
        queued(workload=pending(OTHER_GPUS, "WaitingForQuota")),
        "Queued WaitingForQuota",
        [],
    ),
    "its message is finer": (
        queued(workload=pending("LocalQueue a doesn't exist", "Misconfigured")),
        "Queued QueueNotFound",
        [],
    ),
    "no verdict yet": (queued(workload=workload()), "Queued Submitted", []),
    "no verdict ever": (queued(workload=workload(age=9)), "Queued WaitingForQuota", []),
    "MultiKueue": (
        queued(check_controllers={"far": "kueue.x-k8s.io/multikueue"}),
        "Failed UnsupportedQueue",
        ["Delete rayjobs"],
    ),
    "the helpers' queue": (observed(job(queue={"name": "finetune-helpers"})), "Failed InvalidSpec", []),
    "uploads": (uploading(1799), "Queued Uploading", []),
    "uploads for long": (uploading(9999, "finetune.dev/open-files"), "Queued Uploading", ["Create pods"]),
    "upload abandoned": (uploading(1800), "Failed UploadAbandoned", []),
    "no node yet": (
        starting(of=starting_for(1800, "Unschedulable"), pods=[unschedulable(899)]),
        "Starting Unschedulable",
        [],
    ),
    "stock-out": (starting(pods=[unschedulable(900)]), "Queued Unschedulable", ["Delete rayjobs"]),
    "no node and no image": (starting(pods=[unschedulable(900), NO_IMAGE]), "Starting ImagePullFailed", []),
    "Kueue gives up first": (
        queued(starting_for(600, "ImagePullFailed"), workload=evicted("PodsReadyTimeout")),
        "Queued PodsNotReady",
        [],
    ),
    "Kueue gives up in the same minute": (
        queued(starting_for(1795, "ImagePullFailed"), workload=evicted("PodsReadyTimeout")),
        "Failed ImagePullFailed",
        ["Delete rayjobs"],
    ),
    "Kueue gives up for good": (
        queued(workload=evicted("DeactivatedDueToRequeuingLimitExceeded", active=False)),
        "Queued PodsNotReady",
        ["Delete rayjobs"],
    ),
    "the nodes' time is over": (
        rejected_by("kueue.x-k8s.io/provisioning-request"),
        "Queued NodesNotProvisioned",
        ["Delete rayjobs"],
    ),
    "someone's check says no": (rejected_by("example.com/approval"), "Suspended Deactivated", []),
    "the Hub is down": (ended_by("HubUnreachable"), "Queued HubUnreachable", ["Delete rayjobs"]),
    "no token to be had": (
        ended_by("CredentialsUnavailable"),
        "Queued CredentialsUnavailable",
        ["Delete rayjobs"],
    ),
    "a bucket that never worked": (
        ended_by("OutputNotWritable"),
        "Failed OutputNotWritable",
        ["Delete rayjobs"],
    ),
    "a bucket that has worked": (
        ended_by("OutputNotWritable", HAS_RUN),
        "Queued StorageError",
        ["Delete rayjobs"],
    ),
    "the Ray job was stopped": (ended_by("RayJobFailed", HAS_RUN), "Queued Restarting", ["Delete rayjobs"]),
    "evicted for the node's disk": (
        running(
            pods=[
                pod(conditions=[condition("DisruptionTarget", "True", "TerminationByKubelet", LOW_ON_DISK)])
            ]
        ),
        "Failed OutOfDisk",
        ["Delete rayjobs"],
    ),
    "evicted for its own disk": (
        running(pods=[pod(phase="Failed", reason="Evicted", message=OVER_ITS_DISK)]),
        "Failed OutOfDisk",
        ["Delete rayjobs"],
    ),
    "turned away by a full node": (
        starting(
            pods=[
                pod(
                    phase="Failed",
                    reason="Evicted",
                    message="Pod was rejected: The node had condition: [DiskPressure].",
                )
            ]
        ),
        "Starting StartingPods",
        [],
    ),
    "the head has died": (
        running(pods=[pod(state={"terminated": {"exitCode": 137}})], report=report()),
        "Starting Restarting",
        [],
    ),
    "its node is silent": (
        running(
            pods=[pod(conditions=[condition("ContainersReady"), condition("Ready", "False")])],
            report=report(),
        ),
        "Starting Restarting",
        [],
    ),
    "the head is replaced": (
        running(
            rayjob=rayjob("Running", jobStatus="RUNNING", rayJobInfo={"startTime": ago(500).isoformat()}),
            pods=[pod("new")],
            report=report(),
        ),
        "Starting Restarting",
        [],
    ),
    "provisioning": (
        queued(workload=workload(condition("QuotaReserved"), admissionChecks=PROVISIONING)),
        "Queued WaitingForAdmissionCheck",
        [],
    ),
    "reserved, with no checks listed yet": (
        queued(workload=workload(condition("QuotaReserved"))),
        "Queued WaitingForQuota",
        [],
    ),
    "new queue": (queued(MOVED), "Queued WaitingForQuota", MOVE),
    "new queue, unsuspended": (
        queued(MOVED, workload=SUSPENDED),
        "Queued Submitted",
        [*MOVE, "Patch workloads"],
    ),
    "new queue, old pods": (running(MOVED, workload=SUSPENDED), "Queued Submitted", []),
    "check is due": (queued(waiting_for(60)), "Queued WaitingForQuota", ["Create pods"]),
    "check must wait": (queued(waiting_for(60), room_for_inspector=False), "Queued WaitingForQuota", []),
    "has run before": (queued(waiting_for(60), report=report()), "Queued WaitingForQuota", []),
    "check finds a typo": (
        queued(
            inspector=inspector("check", "Running"),
            report=report(outcome=Outcome(reason="BadData", message="")),
        ),
        "Failed BadData",
        ["Delete pods", "Delete rayjobs"],
    ),
    "admitted": (starting(inspector=inspector("check", "Running")), "Starting StartingPods", ["Delete pods"]),
    "no image yet": (starting(pods=[NO_IMAGE]), "Starting ImagePullFailed", []),
    "no image ever": (
        starting(of=starting_for(1800), pods=[NO_IMAGE]),
        "Failed ImagePullFailed",
        ["Delete rayjobs"],
    ),
    "Ray crashes": (starting(pods=[NO_RAY]), "Starting RayNotStarting", []),
    "its pod is replaced": (starting(of=CRASHED, pods=[pod()]), "Starting RayNotStarting", []),
    "Ray starts after all": (running(CRASHED), "Running Preparing", []),
    "long in the queue": (starting(rayjob=rayjob("Initializing", 9999)), "Starting StartingPods", []),
    "never starts": (starting(of=starting_for(1800)), "Failed StartTimedOut", ["Delete rayjobs"]),
    "invalid": (observed(rayjob=rayjob("ValidationFailed")), "Failed RayJobFailed", ["Delete rayjobs"]),
    "reports are lost": (
        running(rayjob=rayjob("Running", 9999, jobStatus="RUNNING")),
        "Running Preparing",
        [],
    ),
    "trains": (running(report=report()), "Running Training", []),
    "evicted": (
        running(workload=workload(condition("Admitted"), condition("Evicted", reason="Preempted"))),
        "Queued Preempted",
        [],
    ),
    "worker lost": (running(report=report(reason="WorkerLost", ended=True)), "Starting Restarting", []),
    "crashes unheard": (
        running(rayjob=rayjob("Retrying", failed=6)),
        "Failed RayJobFailed",
        ["Delete rayjobs"],
    ),
    "drained often": (
        running(rayjob=rayjob("Retrying", failed=9), report=report(9)),
        "Starting Restarting",
        [],
    ),
    "dashboard lost": (
        running(rayjob=rayjob("Failed", failed=1, reason="JobStatusCheckTimeoutExceeded"), report=report()),
        "Queued Submitted",
        ["Delete rayjobs"],
    ),
    "out of memory": (
        running(pods=[pod(state={"terminated": {"reason": "OOMKilled"}})]),
        "Failed OutOfMemory",
        ["Delete rayjobs"],
    ),
    "the user's own sidecar out of memory": (
        running(
            pods=[pod(containerStatuses=[{"name": "own", "state": {"terminated": {"reason": "OOMKilled"}}}])],
            report=report(),
        ),
        "Running Training",
        [],
    ),
    "out of memory while a path is tried": (
        running(
            pods=[pod(state={"terminated": {"reason": "OOMKilled"}})], report=report(reason="Optimizing")
        ),
        "Starting Restarting",
        [],
    ),
    "suspended at once": (observed(job(suspend=True)), "Suspended Suspended", []),
    "suspended": (running(job(suspend=True)), "Suspended Suspended", ["Patch workloads"]),
    "unsuspended": (
        queued(workload=SUSPENDED),
        "Queued Submitted",
        ["Patch workloads"],
    ),
    "deactivated": (queued(workload=workload(active=False)), "Suspended Deactivated", []),
    "out of time, saving": (running(workload=OUT_OF_TIME), "Running Stopping", []),
    "out of time": (queued(workload=OUT_OF_TIME), "Failed DeadlineExceeded", ["Delete rayjobs"]),
    "succeeds": (running(report=report(outcome=SUCCESS)), "Succeeded Completed", []),
    "succeeds, evicted": (queued(report=report(outcome=SUCCESS)), "Succeeded Completed", ["Delete rayjobs"]),
    "ended unheard": (observed(rayjob=rayjob("Complete")), "Running ReadingResult", ["Create pods"]),
    "reader was unheard": (
        observed(rayjob=rayjob("Complete"), inspector=inspector("result", "Succeeded", age=30)),
        "Running ReadingResult",
        ["Delete pods"],
    ),
    "time to live": (
        observed(
            job(ttlSecondsAfterFinished=9, status=Status(phase=Phase.FAILED, reason="X", phase_time=ago(9)))
        ),
        "Failed X",
        ["Delete finetunejobs"],
    ),
}


@pytest.mark.parametrize(("facts", "result", "actions"), CASES.values(), ids=CASES)
def test_case(facts, result, actions):
    decision = decide(facts)
    assert f"{decision.status.phase} {decision.status.reason}" == result
    assert acts(decision) == actions


def again(facts, status):
    return facts.__class__(**(vars(facts) | {"job": facts.job.replace(status=status)}))


@pytest.mark.parametrize("facts", [facts for facts, _, _ in CASES.values()], ids=CASES)
def test_a_stored_status_is_not_written_again(facts):
    status = decide(facts).status
    stored = Status.model_validate(status.to_json())
    assert decide(again(facts, stored)).status == stored


def test_success_names_the_model_and_sets_the_condition():
    status = decide(running(report=report(outcome=SUCCESS))).status
    assert status.model == "pvc://models/runs/default/sample-00000000/model"
    assert status.metrics == {"accuracy": 0.9}
    assert [(c.type, c.status, c.last_transition_time) for c in status.conditions] == [
        ("Succeeded", "True", NOW)
    ]


def test_a_check_runs_once():
    facts = queued(waiting_for(99), inspector=inspector("check", "Succeeded"))
    status = decide(facts).status
    assert [(c.type, c.status) for c in status.conditions] == [("Checked", "True")]
    assert acts(decide(again(facts, status))) == ["Delete pods"]
    assert acts(decide(again(queued(), status))) == []


def test_a_drain_is_a_preemption_and_a_suspension_is_not():
    assert decide(running(report=report(stops=1))).status.preemptions == 1
    suspended = decide(again(running(job(suspend=True)), Status(phase=Phase.RUNNING))).status
    assert decide(again(running(report=report(stops=1)), suspended)).status.preemptions == 0


def test_a_drain_counts_once_beside_kueues_evictions():
    drained = pod(conditions=[condition("DisruptionTarget", reason="EvictionByEvictionAPI")])
    facts = running(workload=admitted(evictions={"Preempted": 2}), pods=[drained, drained])
    assert decide(again(facts, decide(facts).status)).status.preemptions == 3


# One true story: preempted, a worker lost, preempted again, finished.
WORKLOADS = [None, pending(BUSY), admitted()]
for _count in (1, 2):
    _evictions = {"Preempted": _count}
    WORKLOADS += [
        workload(condition("Evicted", reason="Preempted"), evictions=_evictions),
        admitted(evictions=_evictions),
    ]
REPORTS = [
    None,
    report(1, 5),
    report(1, 9, "Stopped", ended=True, stops=1),
    report(2, 20, stops=1),
    report(2, 25, "WorkerLost", ended=True, stops=1),
    report(3, 22, stops=1, retries=1, steps_repeated=5),
    report(3, 40, "Stopped", ended=True, stops=2, retries=1, steps_repeated=5),
    report(4, 100, "Completed", ended=True, stops=2, retries=1, steps_repeated=5, outcome=SUCCESS),
]
RAYJOBS = [
    None,
    *(rayjob(state) for state in ("Suspended", "Initializing", "Running", "Complete", "ValidationFailed")),
]
PODS = [[], [pod()], [NO_IMAGE]]


@given(st.lists(st.tuples(*map(st.sampled_from, (WORKLOADS, REPORTS, RAYJOBS, PODS))), max_size=25))
def test_in_any_order_no_count_falls_or_doubles_and_the_end_is_final(sightings):
    def counts(status):
        attempt = status.attempts[-1].number if status.attempts else 0
        return status.preemptions, status.retries, status.steps_repeated, attempt

    before = Status()
    for seen_workload, seen_report, seen_rayjob, pods in sightings:
        facts = observed(
            job(status=before), workload=seen_workload, report=seen_report, rayjob=seen_rayjob, pods=pods
        )
        after = decide(facts).status

        assert all(
            a <= b <= true for a, b, true in zip(counts(before), counts(after), (2, 1, 5, 4), strict=True)
        )
        assert after == before or not before.finished
        if after.phase == Phase.SUCCEEDED:
            assert (counts(after), after.metrics) == ((2, 1, 5, 4), SUCCESS.metrics)
        before = after


def test_a_path_and_a_slow_network_are_each_one_event():
    fast = Execution(path="graphs", reason="Too short.", speedup=3.04)
    scales, crawls = (
        fast.replace(scaling=Scaling(processes=2, network_share=share, speedup=2 - 2 * share))
        for share in (0.1, 0.8)
    )
    status, said = decide(running(report=report())).status, []
    for execution in (fast, scales, crawls, crawls, crawls.replace(path="plain", speedup=None), None):
        before, status = (
            status,
            decide(running(job(status=status), report=report(execution=execution))).status,
        )
        events = events_for({"name": "a", "namespace": "b", "uid": "c"}, before, status, NOW)
        said += [f"{event['type']} {event['reason']}: {event['message']}" for event in events]

    assert said == [
        "Normal PathChosen: Training on the graphs path, 3.0 times as fast as the plain one. Too short.",
        "Warning NetworkBound: The 2 processes spend 80% of a step exchanging gradients, and are about 0.4"
        " times as fast as one would be. Use fewer workers, more GPUs in each, a larger batchSize, or lora.",
        "Normal PathChosen: Training on the plain path. Too short.",
    ]
    assert status.execution.path == "plain"


def test_a_preempted_job_names_the_other_also_once_that_is_gone():
    preempted = evicted("Preempted", "Preempted to accommodate a workload (UID: a, JobUID: b)")
    preempted["status"]["conditions"].append(condition("Preempted", reason="InClusterQueue"))
    status = decide(queued(workload=preempted, preemptor="urgent")).status

    assert status.message.startswith("Preempted by urgent, as it has a higher priority. Waiting in queue")
    assert decide(again(queued(workload=preempted), status)).status == status
    assert decide(queued(workload=preempted)).status.message.startswith("Preempted by another job, as")


def test_the_gpu_that_is_missing_is_named():
    wanting = job(compute={"accelerator": "nvidia-b300", "spot": True})
    for facts in (
        queued(wanting, workload=pending(OTHER_GPUS)),
        starting(of=wanting, pods=[unschedulable()]),
    ):
        assert "spot nodes with nvidia-b300 GPUs" in decide(facts).status.message


@pytest.mark.parametrize(
    ("claim", "taints"), [(ONCE, ["nvidia.com/gpu"]), ({"spec": {"accessModes": ["ReadWriteMany"]}}, [])]
)
def test_the_files_pod_goes_to_a_gpu_node_only_for_a_claim_that_is_held_there(claim, taints):
    asking = job(compute={"gpusPerWorker": 1})
    asking = asking.replace(metadata=asking.metadata.replace(annotations={"finetune.dev/open-files": "true"}))
    (created,) = decide(running(asking, claims={"models": claim})).actions
    assert [toleration["key"] for toleration in created.body["spec"]["tolerations"]] == taints
