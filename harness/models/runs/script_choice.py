"""Chooses the script for a model."""

from __future__ import annotations

from jaxcross.harness.models.runs.conversations import Conversations
from jaxcross.harness.models.runs.recording import Recorder
from jaxcross.harness.models.runs.scripts import Rounds, ScenarioRuns, Script, SingleCalls


def script_for(recorder: Recorder, seed: int, count: int) -> Script:
    """The script that suits a model's harness."""
    if recorder.model.is_plain:
        return SingleCalls(recorder, seed, count)
    if recorder.model.language:
        return Conversations(recorder, seed, count)
    return (ScenarioRuns if recorder.model.scenario else Rounds)(recorder, seed, count)
