"""Why a job waits, runs or has ended. docs/reasons.md explains each to users."""

import re
from enum import StrEnum

MAX_MESSAGE_LENGTH = 1000
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a terminal would obey them
_LOGIN = re.compile(r"(?<=://)([^\s/:@]{0,200}:\S{0,2000}|[^\s/]{1,2000})(?=@)")
_QUERY_VALUE = re.compile(r"""([?&](?!(?:config|split)=)[\w.-]{1,100}=)[^\s&'"]+""")


class Reason(StrEnum):
    # Queued
    UPLOADING = "Uploading"
    SUBMITTED = "Submitted"
    WAITING_FOR_QUOTA = "WaitingForQuota"
    WAITING_FOR_ADMISSION_CHECK = "WaitingForAdmissionCheck"
    PREEMPTED = "Preempted"
    PODS_NOT_READY = "PodsNotReady"
    NODES_NOT_PROVISIONED = "NodesNotProvisioned"
    QUEUE_NOT_FOUND = "QueueNotFound"
    QUEUE_INACTIVE = "QueueInactive"
    QUEUE_REFUSES_JOB = "QueueRefusesJob"
    PRIORITY_NOT_FOUND = "PriorityNotFound"
    EXCEEDS_QUEUE_CAPACITY = "ExceedsQueueCapacity"
    NO_MATCHING_HARDWARE = "NoMatchingHardware"
    KUEUE_NOT_INSTALLED = "KueueNotInstalled"
    KUBERAY_NOT_INSTALLED = "KubeRayNotInstalled"
    KUBERAY_TOO_OLD = "KubeRayTooOld"
    CLAIM_NOT_FOUND = "ClaimNotFound"
    RAYJOB_REFUSED = "RayJobRefused"

    # Suspended
    SUSPENDED = "Suspended"
    DEACTIVATED = "Deactivated"

    # Starting
    STARTING_PODS = "StartingPods"
    RESTARTING = "Restarting"
    UNSCHEDULABLE = "Unschedulable"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    SECRET_NOT_FOUND = "SecretNotFound"
    PODS_REFUSED = "PodsRefused"
    RAY_NOT_STARTING = "RayNotStarting"

    # Running
    PREPARING = "Preparing"
    OPTIMIZING = "Optimizing"
    TRAINING = "Training"
    VALIDATING = "Validating"
    EXPORTING = "Exporting"
    STOPPING = "Stopping"
    READING_RESULT = "ReadingResult"

    # The end of an attempt, after which another may follow
    STOPPED = "Stopped"
    PATH_FAILED = "PathFailed"
    WORKER_LOST = "WorkerLost"
    HEAD_LOST = "HeadLost"
    STALLED = "Stalled"
    STORAGE_ERROR = "StorageError"
    HUB_UNREACHABLE = "HubUnreachable"
    CREDENTIALS_UNAVAILABLE = "CredentialsUnavailable"
    TRAINING_ERROR = "TrainingError"
    SCRIPT_FAILED = "ScriptFailed"

    # The end of a job
    COMPLETED = "Completed"
    INVALID_SPEC = "InvalidSpec"
    BAD_DATA = "BadData"
    BAD_MODEL = "BadModel"
    OUTPUT_NOT_WRITABLE = "OutputNotWritable"
    PUBLISH_REFUSED = "PublishRefused"
    RUN_FOLDER_CONFLICT = "RunFolderConflict"
    CLAIM_NOT_SHARED = "ClaimNotShared"
    STORAGE_FULL = "StorageFull"
    LOSS_NOT_FINITE = "LossNotFinite"
    OUT_OF_MEMORY = "OutOfMemory"
    OUT_OF_GPU_MEMORY = "OutOfGpuMemory"
    OUT_OF_DISK = "OutOfDisk"
    UNSUPPORTED_GPU = "UnsupportedGpu"
    UNSUPPORTED_QUEUE = "UnsupportedQueue"
    UPLOAD_ABANDONED = "UploadAbandoned"
    TRIALS_FAILED = "TrialsFailed"
    RETRIES_EXHAUSTED = "RetriesExhausted"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    START_TIMED_OUT = "StartTimedOut"
    RAYJOB_FAILED = "RayJobFailed"
    RESULT_UNREADABLE = "ResultUnreadable"


NOT_ADMISSIBLE = frozenset(
    {
        Reason.QUEUE_NOT_FOUND,
        Reason.QUEUE_INACTIVE,
        Reason.QUEUE_REFUSES_JOB,
        Reason.PRIORITY_NOT_FOUND,
        Reason.EXCEEDS_QUEUE_CAPACITY,
        Reason.NO_MATCHING_HARDWARE,
        Reason.KUEUE_NOT_INSTALLED,
        Reason.KUBERAY_NOT_INSTALLED,
        Reason.KUBERAY_TOO_OLD,
        Reason.CLAIM_NOT_FOUND,
        Reason.RAYJOB_REFUSED,
    }
)
"""Waits that only a person can end."""

OUTAGES = frozenset({Reason.HUB_UNREACHABLE, Reason.CREDENTIALS_UNAVAILABLE})
"""A job waits these out without its quota, and spends no retry."""

RETRYABLE = OUTAGES | {
    Reason.WORKER_LOST,
    Reason.HEAD_LOST,
    Reason.STALLED,
    Reason.STORAGE_ERROR,
    Reason.TRAINING_ERROR,
    Reason.SCRIPT_FAILED,
}

WITHOUT_RETRY = frozenset({Reason.STOPPED, Reason.PATH_FAILED})
"""Another attempt follows these, and spends no retry."""

FAULTS = RETRYABLE | {Reason.PATH_FAILED}
"""What interrupts a job against its will, without ending it."""

BAD_INPUT = frozenset(
    {
        Reason.INVALID_SPEC,
        Reason.BAD_DATA,
        Reason.BAD_MODEL,
        Reason.OUTPUT_NOT_WRITABLE,
        Reason.PUBLISH_REFUSED,
        Reason.RUN_FOLDER_CONFLICT,
    }
)


def redacted(text: str) -> str:
    """Without the parts of an address that may be secret."""
    return _QUERY_VALUE.sub(r"\1***", _LOGIN.sub("***", text))


def one_line(text: str) -> str:
    """Text fit for a status or an Event."""
    line = " ".join(_CONTROLS.sub(" ", redacted(text)).split())
    return line if len(line) <= MAX_MESSAGE_LENGTH else line[: MAX_MESSAGE_LENGTH - 1] + "…"


class JobError(Exception):
    """Something that ends a job or an attempt, put in the user's terms: the cause, then the remedy."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = one_line(message)

    def __str__(self) -> str:
        return self.message
