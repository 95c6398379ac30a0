import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcount import InputError
from jaxcount.models.serialization import load_model

FORMAT_SIGNATURES = [b"", b"PK\3\4", b"\x80\2", b"\x89HDF\r\n\x1a\n", b"\2\0\0\0\0\0\0\0{"]


@given(signature=st.sampled_from(FORMAT_SIGNATURES), content=st.binary(max_size=40))
def test_random_bytes_are_rejected_with_the_file_name(tmp_path_factory, signature, content):
    path = tmp_path_factory.getbasetemp() / "random.pth"
    path.write_bytes(signature + content)

    with pytest.raises(InputError, match=r"random\.pth"):
        load_model(path)
