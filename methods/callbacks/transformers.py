"""A Recorder for the transformers Trainer."""

from typing import Any

from transformers import TrainerCallback

from ..training.recorder import Recorder


class RecorderCallback(TrainerCallback):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self.recorder.record(kwargs["model"], state.global_step, kwargs.get("processing_class"))
