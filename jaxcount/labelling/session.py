"""The operations of the labelling page on one camera: validation of edits, suggestions and calibration."""

import secrets
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from jaxcount import geometry, limits
from jaxcount.calibration.locking import lock_calibration_file
from jaxcount.calibration.methods import DEFAULT_METHOD
from jaxcount.calibration.pipeline import calibrate_to_file
from jaxcount.calibration.summary import encode_summary
from jaxcount.config.schema import Scale
from jaxcount.data.camera_directory import encode_roi_png
from jaxcount.data.csv_tables import encode_csv
from jaxcount.data.perspective import read_heights
from jaxcount.data.zones import Vertices, Zone
from jaxcount.errors import InputError
from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import build_camera_context
from jaxcount.inference.pipeline import count_image
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.labelling import zone_editing
from jaxcount.labelling.annotation_store import AnnotationStore
from jaxcount.labelling.edit_history import Edit, Heads
from jaxcount.labelling.plan import Height, get_draft_key
from jaxcount.labelling.zone_editing import ZoneAnnotation

_CALIBRATION_FILE_NAME = "camera.calibration"
_CONTEXT_FILE_NAMES = ("roi.png", "heights.csv", "perspective.npy")
_CALIBRATED_FILE_NAMES = (_CALIBRATION_FILE_NAME, "points.csv", "counts.csv", "zones.csv", *_CONTEXT_FILE_NAMES)
_MAX_SUGGESTION_COUNT = 3000
# Rounding may move the pixels on a polygon's edges to either side of it.
_MAX_ROI_MISMATCH_FRACTION = 0.01


class LabellingSession:
    """A camera directory that is being labelled.

    Heads are in each frame's own pixels. All other annotations are in the camera's pixels: those of its first frame.

    Args:
        predictor: The model that suggests heads, and that is calibrated.
        directory: A directory from `prepare_camera_directory`.
        scale: The input scale: "auto" or a factor.

    Attributes:
        store: The camera's annotations.
    """

    def __init__(self, predictor: DensityPredictor, directory: Path, scale: Scale = "auto") -> None:
        self.store = AnnotationStore(directory)
        self._predictor = predictor
        self._scale = scale
        # Keyed on the digest of its files, because encoding the reference frames takes several forward passes.
        self._get_context = lru_cache(maxsize=1)(lambda _digest: self._build_context())

    def open_editor(self) -> str:
        """Read the directory again, and return a new editor ID, which invalidates the previous one."""
        store = self.store
        store.reload_files()
        # A labelled frame joins the plan, so that it stays listed if it returns to unlabelled.
        listed_names = {*store.plan.frame_names, *store.heads_by_frame}
        frame_names = [name for name in store.frames if name in listed_names] or list(store.frames)[:1]
        store.update_plan(frame_names=frame_names, editor_id=secrets.token_hex(8))
        return store.plan.editor_id

    def load_page_state(self) -> dict[str, Any]:
        """Return everything that the page shows, as JSON fields."""
        store = self.store
        return {
            "name": store.camera.name,
            "size": geometry.swap_axes(store.camera.size),
            "frames": [{"name": name, "heads": store.heads_by_frame.get(name)} for name in store.plan.frame_names],
            "can_add_frame": len(store.plan.frame_names) < len(store.frames),
            "roi": self._load_roi_vertices(),
            "zones": msgspec.to_builtins(self._load_zones()[0]),
            "heights": self._load_heights(),
            "drafts": store.plan.drafts,
            "status": self.load_status(),
        }

    def load_status(self) -> dict[str, Any]:
        """Return the JSON fields that any edit may change, other than the annotation itself."""
        store = self.store
        zones, zones_error = self._load_zones()
        calibration_path = store.get_path(_CALIBRATION_FILE_NAME)
        calibration = None
        if calibration_path.is_file():
            calibration = {
                "file": str(calibration_path.resolve()),
                "summary": store.plan.calibration_summary,
                "is_current": store.plan.calibration_digest == store.compute_digest(_CALIBRATED_FILE_NAMES),
            }
        return {
            "can_undo": bool(store.undo_stack),
            "can_redo": bool(store.redo_stack),
            "has_roi_mask": bool(store.camera.roi),
            "crossing_zones": [zone.name for zone in zone_editing.find_crossing_zones(zones, store.camera.size)],
            "zones_error": zones_error,
            "calibration": calibration,
        }

    def suggest_heads(self, frame_name: str) -> Heads:
        """Return the (x, y, size) of each head that the model finds in a frame."""
        path = self.store.frames[frame_name].path
        context = self._get_context(self.store.compute_digest(_CONTEXT_FILE_NAMES))
        estimate = count_image(self._predictor, context, path)
        return estimate.points[:_MAX_SUGGESTION_COUNT].astype(float).round(1).tolist()

    def add_frame(self) -> str:
        """Add to the plan the frame that is farthest in time from those in it, and return its name."""
        names = list(self.store.frames)
        is_planned = np.isin(names, self.store.plan.frame_names)
        if is_planned.all():
            raise InputError("every frame of this camera is already listed")
        indices = np.arange(len(names))
        distances = np.abs(indices[:, None] - indices[is_planned]).min(axis=1, initial=len(names))
        name = names[distances.argmax()]
        self.store.update_plan(frame_names=[*self.store.plan.frame_names, name])
        return name

    def save_heads(self, frame_name: str, heads: Heads | None) -> None:
        """Replace a frame's heads, and delete its draft. None makes the frame unlabelled."""
        files = {}
        if heads is not None:
            _check_heads(frame_name, heads)
            files = self._remove_total(frame_name)
        drafts = {get_draft_key("heads", frame_name): []}
        self.store.commit_edit(Edit("heads", frame_name, heads={frame_name: heads}, files=files, drafts=drafts))

    def save_roi(self, frame_name: str, vertices: Vertices, *, consumes_draft: bool) -> None:
        """Replace roi.png with a polygon's mask, or delete it if there are no `vertices`."""
        files = {"roi.png": encode_roi_png(self._rasterize_roi(vertices)) if vertices else None}
        drafts = {"roi": []} if consumes_draft else {}
        self.store.commit_edit(Edit("roi", frame_name, files=files, roi_vertices=list(vertices), drafts=drafts))

    def save_zones(self, frame_name: str, annotations: Sequence[ZoneAnnotation], *, consumes_draft: bool) -> None:
        """Replace zones.csv, or delete it if there are no `annotations`."""
        size = self.store.camera.size
        crossing_zones = zone_editing.find_crossing_zones(self._load_zones()[0], size)
        files = {"zones.csv": zone_editing.encode_zone_annotations(annotations, size, crossing_zones)}
        drafts = {"zones": []} if consumes_draft else {}
        self.store.commit_edit(Edit("zones", frame_name, files=files, drafts=drafts))

    def save_heights(self, frame_name: str, heights: Sequence[Height], *, consumes_draft: bool) -> None:
        """Replace heights.csv. Heights that are too few to fit a perspective map are saved in the plan instead."""
        for head_y, foot_y, _ in heights:
            if foot_y <= head_y:
                raise InputError(f"a person's feet must be below their head, got head_y={head_y} and foot_y={foot_y}")
        can_fit = len({head_y for head_y, _, _ in heights}) >= 2
        edit = Edit(
            "heights",
            frame_name,
            files={"heights.csv": encode_csv([("head_y", "foot_y", "x"), *heights]).encode() if can_fit else None},
            pending_heights=[] if can_fit else list(heights),
            drafts={"heights": []} if consumes_draft else {},
        )
        self.store.commit_edit(edit)

    def save_draft(self, frame_name: str, tool: str, points: Vertices) -> None:
        """Replace the points of a tool's incomplete annotation."""
        self.store.commit_edit(Edit(tool, frame_name, drafts={get_draft_key(tool, frame_name): list(points)}))

    def calibrate_camera(self) -> None:
        """Write camera.calibration as `jaxcount calibrate` does, and record its summary in the plan."""
        store = self.store
        store.reload_files()
        if not store.camera.labelled_frames:
            raise InputError("label at least one frame first")
        _, config = self._predictor.model.build_config([])
        path = store.get_path(_CALIBRATION_FILE_NAME)
        with lock_calibration_file(path, overwrite=True):
            store.back_up_file(path)
            summary = calibrate_to_file(
                path, self._predictor, [store.camera], DEFAULT_METHOD, config.calibration, self._scale
            )
            store.update_plan(
                calibration_summary=encode_summary(summary)["cameras"][store.camera.name],
                calibration_digest=store.compute_digest(_CALIBRATED_FILE_NAMES),
            )

    def _build_context(self) -> CameraContext:
        return build_camera_context(self._predictor, self.store.camera, self._scale, zones=())

    def _rasterize_roi(self, vertices: Vertices) -> np.ndarray:
        size = self.store.camera.size
        mask = Zone.drawn("region", vertices, size).make_mask(size)
        if not mask.any():
            raise InputError("the region encloses no pixel")
        return mask

    def _load_roi_vertices(self) -> Vertices:
        """Return the plan's polygon, unless another program has since replaced or deleted roi.png."""
        camera = self.store.camera
        vertices = self.store.plan.roi_vertices
        if not camera.roi or not vertices:
            return []
        mask = geometry.rasterize_polygon(np.array(vertices, float), camera.size)
        mismatch_fraction = np.mean(mask != camera.roi(camera.size))
        return vertices if mismatch_fraction <= _MAX_ROI_MISMATCH_FRACTION else []

    def _load_zones(self) -> tuple[list[ZoneAnnotation], str | None]:
        """Return the zones, or none and the error if zones.csv is invalid."""
        try:
            return zone_editing.load_zone_annotations(self.store.get_path("zones.csv"), self.store.camera.size), None
        except InputError as error:
            return [], str(error)

    def _load_heights(self) -> Sequence[Sequence[float]]:
        path = self.store.get_path("heights.csv")
        if not path.exists():
            return self.store.plan.pending_heights
        # The column `x` is optional.
        centre_x = self.store.camera.size[1] / 2
        return np.nan_to_num(read_heights(path).numbers, nan=centre_x).tolist()

    def _remove_total(self, frame_name: str) -> dict[str, bytes | None]:
        """Return counts.csv without a frame's row, which would contradict its new heads."""
        if not self.store.get_path("counts.csv").exists():
            return {}
        totals = [
            (name, frame.total)
            for name, frame in self.store.frames.items()
            if name != frame_name and frame.total is not None and frame.annotated_points is None
        ]
        return {"counts.csv": encode_csv([("frame", "count"), *totals]).encode() if totals else None}


def _check_heads(frame_name: str, heads: Heads) -> None:
    limits.check_head_count(len(heads), frame_name)
    for head in heads:
        if len(head) not in (2, 3) or min(head[2:], default=1) <= 0:
            raise InputError(f"{frame_name}: a head must be (x, y), or (x, y, size) with a positive size; got {head}")
