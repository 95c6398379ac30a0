"""The diagnostics of a calibration, with their stored and printed forms."""

from dataclasses import dataclass
from typing import Any

from jaxcount.text_tables import escape_control_characters, format_table


@dataclass(frozen=True)
class CameraSummary:
    """One camera's diagnostics.

    Attributes:
        frame_count: The number of labelled frames.
        input_scale: The stored scale factor, or None if it is selected for each image.
        raw_mae: The MAE of the uncalibrated counts.
        held_out_mae: The cross-validated MAE of the calibrated counts.
        outlier_frames: The names of the frames that are excluded from the fit and from both errors.
    """

    frame_count: int
    input_scale: float | None
    raw_mae: float
    held_out_mae: float
    outlier_frames: list[str]


@dataclass(frozen=True)
class CalibrationSummary:
    """`camera_names` labels the rows of `similarity`: the calibrated cameras, then the model's training cameras."""

    method: str
    cameras: dict[str, CameraSummary]
    outlier_cameras: list[str]
    camera_names: list[str]
    similarity: list[list[float]]


def encode_summary(summary: CalibrationSummary) -> dict[str, Any]:
    """Return the JSON object that a calibration's header stores."""
    cameras = {
        name: {
            "frames": camera.frame_count,
            "zoom": camera.input_scale,
            "error_before": camera.raw_mae,
            "error_after": camera.held_out_mae,
            "odd_frames": camera.outlier_frames,
        }
        for name, camera in summary.cameras.items()
    }
    return {
        "method": summary.method,
        "cameras": cameras,
        "outliers": summary.outlier_cameras,
        "names": summary.camera_names,
        "similarity": summary.similarity,
    }


def format_summary(summary: CalibrationSummary) -> str:
    """Return the table that `jaxcount calibrate` prints."""
    table = [["camera", "most like", "frames", "scale", "MAE before", "MAE after"]]
    for name, camera in summary.cameras.items():
        table.append(
            [
                name,
                _format_nearest_camera(summary, name),
                str(camera.frame_count),
                f"{camera.input_scale:.3g}" if camera.input_scale else "auto",
                f"{camera.raw_mae:.2f}",
                f"{camera.held_out_mae:.2f}",
            ]
        )
    outlier_names = ", ".join(map(escape_control_characters, summary.outlier_cameras)) or "none"
    return f"{format_table(table, 2)}\nThe error after calibration is leave-one-out.\nOutlier cameras: {outlier_names}"


def _format_nearest_camera(summary: CalibrationSummary, name: str) -> str:
    cosines = summary.similarity[summary.camera_names.index(name)]
    neighbours = [(cosine, other) for cosine, other in zip(cosines, summary.camera_names, strict=True) if other != name]
    if not neighbours:
        return "-"
    cosine, nearest_name = max(neighbours)
    return f"{nearest_name} ({cosine:.2f})"
