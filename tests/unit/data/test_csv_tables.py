import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcount import InputError
from jaxcount.data.camera_directory import read_cameras
from jaxcount.data.csv_tables import read_table
from jaxcount.data.zones import read_zones
from tests.support.fuzzing import TOKEN_EDITS, apply_token_edits
from tests.support.helpers import write_camera

VALID_TABLES = {
    "points.csv": 'frame;x;y\n1.jpg;1,5;2\n"2.jpg";;\n',
    "counts.csv": "frame,count\n1.jpg,1\n2.jpg,0\n",
    "zones.csv": "zone,x,y,area\na,0,0,2\na,9,0\na,9,9\n",
}


@pytest.fixture(scope="module")
def camera_directory(tmp_path_factory):
    directory = write_camera(tmp_path_factory.mktemp("fuzz") / "a", dict.fromkeys(["1.jpg", "2.jpg"]))
    (directory / "points.csv").unlink()
    return directory


@given(
    st.lists(st.floats(-9999, 9999).map(lambda number: round(number, 2)), max_size=6),
    st.sampled_from([",.", ";,", ";.", "\t,"]),
)
def test_numbers_round_trip_in_any_dialect(tmp_path_factory, numbers, dialect):
    delimiter, decimal_separator = dialect
    rows = [f"f{delimiter}{number}\n".replace(".", decimal_separator) for number in numbers]
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text(f"a{delimiter}b\n" + "".join(rows))

    assert read_table(path, ["a"], ["b"]).numbers[:, 0].tolist() == numbers


@pytest.mark.parametrize("name", VALID_TABLES)
@settings(max_examples=150)
@given(TOKEN_EDITS)
def test_mutated_table_is_read_or_rejected_with_its_path(camera_directory, name, edits):
    path = camera_directory / name
    path.write_text(apply_token_edits(VALID_TABLES[name], edits), encoding="utf-8")

    try:
        if name == "zones.csv":
            assert len(read_zones(path, (48, 64))) <= 1
        else:
            assert len(read_cameras(camera_directory)[0].frames) == 2
    except InputError as error:
        assert str(camera_directory) in str(error)
    finally:
        path.unlink()
