from jaxcount.data.media_types import list_unsupported_media


def test_only_media_that_is_not_decoded_is_listed(tmp_path):
    for name in ("a.CR2", "b.jxl", "c.svg", "d.rmvb", "e.jpg", "f.m2ts", "g.txt", "h.csv", "._a.CR2", "Thumbs.db"):
        (tmp_path / name).touch()

    assert [path.name for path in list_unsupported_media(tmp_path)] == ["a.CR2", "b.jxl", "c.svg", "d.rmvb"]
