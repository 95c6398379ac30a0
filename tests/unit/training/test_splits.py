import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from jaxcount import InputError
from jaxcount.training.splits import load_splits
from tests.support.helpers import load_tiny_config, write_camera


@pytest.fixture
def known_directory(dataset_directory):
    return dataset_directory / "known"


def get_frame_counts(cameras):
    return {camera.name: len(camera.frames) for camera in cameras}


def copy_frame_to_photos(camera_directory, output_directory):
    (output_directory / "photos").mkdir(parents=True)
    shutil.copy(camera_directory / "frames/frame3.jpg", output_directory / "photos/renamed.jpg")
    return output_directory


def load_distillation_config(unlabelled_directory, *overrides):
    return load_tiny_config(f"data.unlabelled={unlabelled_directory}", "distillation.teacher=light", *overrides)


def test_validation_holds_out_whole_fixed_cameras(known_directory):
    splits = load_splits(load_tiny_config("data.validation_share=0.4"), [known_directory], [])
    assert [len(camera.frames) for camera in splits.validation] == [18]
    assert sorted(camera.name for camera in splits.training + splits.validation) == ["a", "b", "c", "d"]


def test_validation_holds_out_individual_photos(tmp_path):
    directory = write_camera(tmp_path / "a", {"1.jpg": [], "2.jpg": [], "3.jpg": []}, kind="photos")
    splits = load_splits(load_tiny_config("data.validation_share=0.4"), [directory], [])
    assert get_frame_counts(splits.training) == {"a": 2}
    assert get_frame_counts(splits.validation) == {"a": 1}
    assert set(splits.training[0].frames).isdisjoint(splits.validation[0].frames)


def test_a_test_image_in_data_known_is_rejected(known_directory, tmp_path):
    new_directory = shutil.copytree(known_directory / "a", tmp_path / "renamed")
    with pytest.raises(InputError, match=r"in data\.new is the same image as .* in data\.known"):
        load_splits(load_tiny_config(), [known_directory], [new_directory])


def test_a_test_image_in_data_unlabelled_is_rejected(dataset_directory, known_directory, tmp_path):
    config = load_distillation_config(copy_frame_to_photos(dataset_directory / "new/yard", tmp_path / "extra"))
    with pytest.raises(InputError, match=r"in data\.new is the same image as .*renamed\.jpg in data\.unlabelled"):
        load_splits(config, [known_directory], [dataset_directory / "new"])


def test_a_validation_image_in_data_unlabelled_is_rejected(known_directory, tmp_path):
    unlabelled_directory = copy_frame_to_photos(known_directory / "b", tmp_path / "extra")
    config = load_distillation_config(unlabelled_directory, "data.validation=b")
    with pytest.raises(InputError, match=r"validation split is the same image as .*renamed\.jpg in data\.unlabelled"):
        load_splits(config, [known_directory], [])


def test_data_unlabelled_may_not_include_a_randomly_held_out_camera(known_directory):
    with pytest.raises(InputError, match="validation split"):
        load_splits(load_distillation_config(known_directory), [known_directory], [])


def test_a_training_image_in_data_unlabelled_is_accepted(known_directory, tmp_path):
    unlabelled_directory = copy_frame_to_photos(known_directory / "a", tmp_path / "extra")
    splits = load_splits(load_distillation_config(unlabelled_directory, "data.validation=b"), [known_directory], [])
    assert get_frame_counts(splits.unlabelled) == {"extra": 1}


def test_the_leakage_check_reads_no_file_whose_size_rules_out_a_match(tmp_path, monkeypatch):
    write_camera(tmp_path / "known", {"1.bmp": [(1, 1)], "2.bmp": [(1, 1)]})
    write_camera(tmp_path / "new", {"1.bmp": [(1, 1)]}, size=(24, 32))
    read_paths = []
    read_bytes = Path.read_bytes

    def record_read(path):
        read_paths.append(path)
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", record_read)
    splits = load_splits(load_tiny_config(), [tmp_path / "known"], [tmp_path / "new"])
    assert get_frame_counts(splits.test) == {"new": 1}
    assert [path for path in read_paths if path.suffix == ".bmp"] == []


def test_finetuning_on_one_camera_holds_out_its_last_frames(known_directory):
    config = replace(load_tiny_config(), inherited={"seed": 0})
    splits = load_splits(config, [known_directory / "a"], [])
    assert get_frame_counts(splits.training) == {"a": 15}
    assert [frame.path.name for frame in splits.validation[0].frames] == ["frame15.jpg", "frame16.jpg", "frame17.jpg"]


def test_dropping_duplicates_rejects_a_camera_that_is_all_test_data(known_directory):
    with pytest.raises(InputError, match=r"is also in data\.new"):
        load_splits(load_tiny_config("data.drop_test_duplicates=true"), [known_directory], [known_directory / "a"])
