import shutil

import numpy as np
import pytest

from jaxcount import Counter
from jaxcount.training.run_directory import RunDirectory
from tests.support import matlab
from tests.support.helpers import make_set_flags

REDUCED_SETTINGS = (
    "network.backbone=mmcnn",
    "network.columns=small",
    "network.width=0.125",
    "sampling.crop=[32,32]",
    "stages.0.frozen=",
    "training.start=random",
    "training.steps=2",
    "training.optimizer=adam",
    "training.precision=float32",
)


@pytest.mark.parametrize(("name", "shots"), [("shanghaitech_a", 0), ("shanghaitech_b", 5)])
def test_shanghaitech_scores_every_test_photo_without_calibration(name, shots, tmp_path, run_cli):
    part_directory = matlab.write_shanghaitech(tmp_path / "part")
    # As in Part A, one image is in both splits.
    shutil.copy(part_directory / "test_data/images/IMG_1.jpg", part_directory / "train_data/images/IMG_3.jpg")
    run_directory = RunDirectory(tmp_path / "run")
    flags = make_set_flags(
        f"output={run_directory.path}",
        f"data.known={part_directory}",
        f"data.new={part_directory}",
        f"evaluation.shots={shots}",
        *REDUCED_SETTINGS,
    )

    result = run_cli("train", "--config", name, *flags)

    assert result.exit_code == 0
    counter = Counter.load(run_directory.path)
    errors = [counter.count(part_directory / f"test_data/images/IMG_{count}.jpg").count - count for count in (1, 2)]
    mae = np.abs(errors).mean()
    rmse = np.sqrt(np.square(errors).mean())
    assert result.stdout.splitlines()[1].split()[1:5] == ["2", "raw", f"{mae:.2f}", f"{rmse:.2f}"]
    assert result.stdout.count("raw") == 1
    assert "calibrated" not in result.stdout
    assert "training on 1 cameras, 2 frames" in result.stderr
    assert "IMG_3.jpg: is the same image as" in result.stderr
