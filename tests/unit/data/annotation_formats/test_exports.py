import pytest
from hypothesis import given, settings

from jaxcount import InputError
from jaxcount.data.annotation_formats.exports import read_export
from tests.support.datasets import write_files
from tests.support.exports import EXPORTS
from tests.support.fuzzing import TOKEN_EDITS, apply_token_edits


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("fuzz"), {"images/a.jpg": None, "images/b.jpg": None})


@pytest.mark.parametrize("name", EXPORTS)
@settings(max_examples=150)
@given(TOKEN_EDITS)
def test_mutated_export_is_read_or_rejected_with_its_path(export_directory, name, edits):
    write_files(export_directory, {name: apply_token_edits(EXPORTS[name], edits)})

    try:
        cameras = read_export(export_directory / name, is_fixed=True)
    except InputError as error:
        assert str(export_directory) in str(error)
    else:
        assert [len(camera.frames) for camera in cameras] in ([], [2])
