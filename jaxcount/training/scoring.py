"""The scores and the report of a run."""

import logging
from dataclasses import replace
from typing import Any

from jaxcount.config.schema import Config, EvaluationConfig
from jaxcount.evaluation.few_shot import evaluate_cameras, split_camera
from jaxcount.evaluation.methods import check_methods
from jaxcount.inference.predictor import DensityPredictor
from jaxcount.models.serialization import Model, load_model
from jaxcount.runtime import distributed
from jaxcount.storage import write_atomically
from jaxcount.training.finetuning import build_retrainers
from jaxcount.training.run_directory import RunDirectory
from jaxcount.training.splits import CameraSplits

log = logging.getLogger(__name__)


class RunScorer:
    """Scores a run's models on `data.new`, or else on `data.validation`. Every process must call its methods.

    A fine-tuning run that sets neither is scored zero-shot on its validation split, and any other run is not scored.

    Args:
        config: The run's config.
        splits: The run's cameras.
        run_directory: Provides the model and the metrics, and receives the scores and the report.

    Raises:
        InputError: The `evaluation` section is invalid, or a camera has too few frames for it.
    """

    def __init__(self, config: Config, splits: CameraSplits, run_directory: RunDirectory) -> None:
        check_methods(config.evaluation.methods)
        self._cameras = splits.test or splits.validation
        self._is_validation_scored = not splits.test
        if not splits.test and not config.data.validation:
            self._cameras = splits.validation if config.inherited else []
            config = replace(config, evaluation=EvaluationConfig(shots=0))
        self._config = config
        self._run_directory = run_directory
        for camera in self._cameras:
            split_camera(camera, config.evaluation)

    def score_starting_model(self, model: Model) -> dict[str, Any] | None:
        """Return the scores of `model` with the standard methods, or None if there are no cameras to score."""
        if not self._cameras:
            return None
        config = replace(self._config, evaluation=replace(self._config.evaluation, methods=()))
        return evaluate_cameras(DensityPredictor(model), self._cameras, config).summarize_scores()

    def score_run(self, note: str) -> dict[str, Any] | None:
        """Score the exported model, and write the report and `scores.json`.

        Args:
            note: Plain text to highlight in the report, or "".

        Returns:
            The contents of `scores.json`, or None if there are no cameras to score.
        """
        from jaxcount.evaluation.report import render_report

        if not self._cameras:
            return None
        run_directory = self._run_directory
        predictor = DensityPredictor(load_model(run_directory.model_directory))
        retrainers = build_retrainers(predictor.model, self._config)
        evaluation = evaluate_cameras(predictor, self._cameras, self._config, retrainers)
        scores = evaluation.summarize_scores()
        if start_scores := run_directory.read_start_record().get("scores"):
            scores["start"] = start_scores
        if validation := self._summarize_validation():
            scores["validation"] = validation
        if distributed.is_primary_process():
            title = f"jaxcount: {run_directory.path.resolve().name}"
            report = render_report(title, note, run_directory.read_metrics(), scores, evaluation, predictor)
            write_atomically(run_directory.report_path, report.encode())
        run_directory.write_scores(scores)
        log.info("the report is in %s", run_directory.report_path)
        return scores

    def _summarize_validation(self) -> dict[str, Any] | None:
        """Return the step and the validation MAE of the exported weights, or None if they were not validated."""
        entries = self._run_directory.read_metrics()
        mae_by_step = {entry["step"]: entry["validation_mae"] for entry in entries if "validation_mae" in entry}
        step = self._run_directory.best_weights_file.read_step()
        if step is None:
            step = max(mae_by_step, default=None)
        if step not in mae_by_step:
            return None
        summary = {"step": step, "mae": mae_by_step[step], "is_scored_split": self._is_validation_scored}
        if 0 in mae_by_step:
            summary["start_mae"] = mae_by_step[0]
        return summary
