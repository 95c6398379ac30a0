"""Finds a set of configs and finished runs, and runs the configs in sequence."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from jaxcount.config.loading import find_config, load_config
from jaxcount.config.schema import Config
from jaxcount.data.filesystem import list_entries
from jaxcount.errors import InputError, expand_user, format_suggestion
from jaxcount.evaluation.methods import list_scored_methods
from jaxcount.training.recipes import load_training_config
from jaxcount.training.run import is_synthetic, run_training
from jaxcount.training.run_directory import RunDirectory

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    """A run in `run_directory`, and the config that produces it. `config_path` is None for a finished run."""

    run_directory: RunDirectory
    config_path: Path | None = None
    overrides: tuple[str, ...] = ()

    def load_config(self) -> Config:
        """Return the run's config. Its starting model, which an earlier experiment may produce, must exist."""
        if self.config_path is None:
            return self.run_directory.read_config()
        return load_training_config(self.config_path, self.overrides)


def load_experiments(
    paths: Sequence[Path], output_directory: Path | None, overrides: Sequence[str]
) -> list[Experiment]:
    """Find and validate every experiment, so that an error is reported before the first run trains.

    Args:
        paths: Config files, names of shipped configs, finished runs, or directories of configs or of runs.
        output_directory: Each config's run is a subdirectory, named after its file. Finished runs do not need it.
        overrides: `KEY=VALUE` settings, applied to every config.

    Returns:
        The experiments, in the order of `paths`.
    """
    experiments: dict[Path, Experiment] = {}
    for path in chain.from_iterable(map(_expand_path, paths)):
        experiment = _open_finished_run(path) if path.is_dir() else _plan_run(path, output_directory, overrides)
        resolved_path = experiment.run_directory.path.resolve()
        if experiment.config_path and resolved_path in experiments:
            raise InputError(f"{path}: another config has this name, and their runs would share a directory")
        experiments.setdefault(resolved_path, experiment)
    if overrides and not any(experiment.config_path for experiment in experiments.values()):
        raise InputError("--set applies to configs, and only finished runs were given")
    return list(experiments.values())


def run_experiments(experiments: Sequence[Experiment]) -> list[tuple[RunDirectory, Config]]:
    """Complete each run that has a config file.

    Args:
        experiments: The result of `load_experiments`.

    Returns:
        Each finished run, with its config.
    """
    runs = []
    for experiment in experiments:
        config = experiment.load_config()
        if experiment.config_path:
            log.info("%s", config.output)
            run_training(config)
        runs.append((experiment.run_directory, config))
    return runs


def _expand_path(path: Path) -> list[Path]:
    """Return the config files or, if there are none, the finished runs that `path` names."""
    path = find_config(expand_user(path))
    if not path.is_dir() or RunDirectory(path).is_started:
        return [path]
    entries = list_entries(path)
    config_paths = [entry for entry in entries if entry.suffix == ".toml" and not entry.is_dir()]
    if config_paths:
        return config_paths
    run_paths = []
    for run_directory in map(RunDirectory, filter(Path.is_dir, entries)):
        if run_directory.is_finished:
            run_paths.append(run_directory.path)
        elif run_directory.is_started:
            log.warning("%s: has not finished, so it is not compared", run_directory.path)
    if not run_paths:
        raise InputError(f"{path}: contains no .toml file and no finished run")
    return run_paths


def _open_finished_run(path: Path) -> Experiment:
    run_directory = RunDirectory(path)
    if not run_directory.is_finished:
        raise InputError(f"{path}: this run has not finished; run its training command again to resume it")
    return Experiment(run_directory)


def _plan_run(config_path: Path, output_directory: Path | None, overrides: Sequence[str]) -> Experiment:
    config = load_config(config_path, overrides)
    if output_directory is None:
        raise InputError(f"{config_path}: running a config requires --out DIR")
    _check_scored_methods(config, config_path)
    run_directory = RunDirectory(expand_user(output_directory).absolute() / config_path.stem)
    experiment = Experiment(run_directory, config_path, (*overrides, f"output={run_directory.path}"))
    run_directory.check_compatible(experiment.load_config() if run_directory.is_started else config)
    return experiment


def _check_scored_methods(config: Config, config_path: Path) -> None:
    if not (config.data.new or config.data.validation or is_synthetic(config)):
        raise InputError(f"{config_path}: has no cameras to score; set data.new or data.validation")
    methods = list_scored_methods(config.evaluation)
    for method in config.rows.values():
        if method not in methods:
            raise InputError(
                f"{config_path}: rows names {method!r}, which is not evaluated; {format_suggestion(method, methods)}"
            )
