"""kohya's sd-scripts, which train LoRAs for diffusion models."""

from pathlib import Path

from ..formats.base import Contents
from .base import Facts, Trainer, number


class Kohya(Trainer):
    """The metadata has the step, also in the final file, whose name has no number."""

    name = "kohya"

    def facts(self, path: Path, contents: Contents) -> Facts | None:
        metadata = contents.metadata
        if "ss_steps" not in metadata and "ss_epoch" not in metadata:
            return None
        # `ss_session_id` tells no runs apart, since a resumed run gets a new one.
        name = metadata.get("ss_output_name")
        return Facts(
            self.name,
            step=number(metadata.get("ss_steps")),
            epoch=number(metadata.get("ss_epoch")),
            run=(name,) if name else (),
        )
