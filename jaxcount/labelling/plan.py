"""The format of labelling.json."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxcount.data.zones import Vertices
from jaxcount.storage import StorageFormat

PLAN_FILE_NAME = "labelling.json"
# Every key is optional, so a new key needs no new version.
_FORMAT = StorageFormat("labelling", 1)

# A standing person's (head_y, foot_y, x).
type Height = tuple[float, float, float]


@dataclass(frozen=True)
class LabellingPlan:
    """The page's state that a camera directory's other files do not hold.

    Attributes:
        frame_names: The frames that were selected for labelling.
        roi_vertices: The polygon from which roi.png was rasterised, in the camera's pixels.
        pending_heights: Heights that are too few to fit a perspective map, so that heights.csv would be invalid.
        drafts: The points of each incomplete annotation, by `get_draft_key`.
        editor_id: Identifies the page that was loaded last, which alone may save.
        calibration_summary: The camera's encoded summary from the page's last calibration.
        calibration_digest: The digest of that calibration and of the annotation files that it was fitted to.
    """

    frame_names: Sequence[str] = ()
    roi_vertices: Vertices = ()
    pending_heights: Sequence[Height] = ()
    drafts: Mapping[str, Vertices] = field(default_factory=dict)
    editor_id: str = ""
    calibration_summary: Mapping[str, Any] | None = None
    calibration_digest: str = ""


def get_draft_key(tool: str, frame_name: str) -> str:
    """Return the key of a tool's draft. Only heads have one draft per frame."""
    return f"heads/{frame_name}" if tool == "heads" else tool


def load_plan(directory: Path) -> LabellingPlan:
    """Load the plan of a camera directory."""
    fields = _FORMAT.read_json(directory / PLAN_FILE_NAME)
    return LabellingPlan(
        frame_names=fields.get("frames", []),
        roi_vertices=fields.get("roi", []),
        pending_heights=fields.get("pending_heights", []),
        drafts=fields.get("drafts", {}),
        editor_id=fields.get("editor", ""),
        calibration_summary=fields.get("calibration_summary"),
        calibration_digest=fields.get("calibration_digest", ""),
    )


def save_plan(directory: Path, plan: LabellingPlan) -> None:
    """Replace the plan of a camera directory atomically."""
    fields = {
        "frames": plan.frame_names,
        "roi": plan.roi_vertices,
        "pending_heights": plan.pending_heights,
        "drafts": plan.drafts,
        "editor": plan.editor_id,
        "calibration_summary": plan.calibration_summary,
        "calibration_digest": plan.calibration_digest,
    }
    _FORMAT.write_json(directory / PLAN_FILE_NAME, fields)
