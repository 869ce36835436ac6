"""The operator's assignment, as paths in this pod."""

import os
from pathlib import Path

from finetune_api.locations import path_in_pod
from finetune_api.pod import ASSIGNMENT_VARIABLE, Assignment
from finetune_workloads.runs.folder import RunFolder


def read_assignment() -> Assignment:
    return Assignment.model_validate_json(os.environ[ASSIGNMENT_VARIABLE])


def locate(location: str) -> Path:
    return Path(path_in_pod(location))


def run_folder(assignment: Assignment) -> RunFolder:
    return RunFolder(locate(assignment.run_folder))


def resumed_folder(assignment: Assignment) -> RunFolder | None:
    return RunFolder(locate(assignment.resume_from)) if assignment.resume_from else None
