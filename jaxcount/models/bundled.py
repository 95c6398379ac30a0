"""The models that ship in the package, and the resolution of their names."""

import os
from pathlib import Path

from jaxcount.errors import expand_user

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# "starter" is the model that release 0.1.0's calibrations were made with.
BUNDLED_MODELS = {
    "light": _PACKAGE_DIRECTORY / "weights" / "light",
    "large": _PACKAGE_DIRECTORY / "weights" / "large",
    "starter": _PACKAGE_DIRECTORY / "starter",
}
DEFAULT_MODEL = "light"


def resolve_model_path(source: str | os.PathLike[str], base_directory: Path = Path()) -> Path:
    """Resolve a model's name or path. A model on disk takes precedence over a bundled model of the same name.

    Args:
        source: A bundled model's name in any letter case; its path in a checkout, such as "jaxcount/starter"; or
            any other path, which may start with `~`.
        base_directory: The directory that a relative path starts from.

    Returns:
        The path, which need not exist.
    """
    path = base_directory / expand_user(Path(source))
    if is_model(path):
        return path
    for directory in BUNDLED_MODELS.values():
        if Path(source) == directory.relative_to(_PACKAGE_DIRECTORY.parent):
            return directory
    return BUNDLED_MODELS.get(os.fspath(source).lower(), path)


def is_model(path: Path) -> bool:
    """Return whether `path` is a weights file, a model directory or a run directory."""
    return path.is_file() or any((path / name).exists() for name in ("model.json", "model/model.json", "checkpoints"))
