"""The operator's assignment, as paths in this pod."""

import os
from pathlib import Path

from finetune_api.locations import path_in_pod
from finetune_api.pod import ASSIGNMENT_VARIABLE, Assignment
from finetune_workloads.inputs import Inputs
from finetune_workloads.runs.folder import RunFolder
from finetune_workloads.storage import Place, place_at

SCRATCH = Path("/tmp/finetune")  # it goes with the pod


def read_assignment() -> Assignment:
    return Assignment.model_validate_json(os.environ[ASSIGNMENT_VARIABLE])


def locate(location: str) -> Place:
    return place_at(path_in_pod(location))


def inputs_of(assignment: Assignment) -> Inputs:
    SCRATCH.mkdir(exist_ok=True)
    return Inputs(assignment.spec, locate, SCRATCH)


def run_folder(assignment: Assignment) -> RunFolder:
    return RunFolder(locate(assignment.run_folder))


def resumed_folder(assignment: Assignment) -> RunFolder | None:
    return RunFolder(locate(assignment.resume_from)) if assignment.resume_from else None
