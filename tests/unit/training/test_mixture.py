import numpy as np
import pytest

from jaxcount import InputError
from tests.support.training import make_loader


def test_sources_set_each_cameras_probability_and_scale(dataset_directory):
    sources = 'sampling.sources=[{cameras="[ab]", weight=6, scale=[2,2]}, {cameras="a", weight=1, scale=[3,3]}]'
    loader = make_loader(dataset_directory / "known", sources, "sampling.scale=[1,1]", "training.batch=4000")
    params = loader.sample_params(0)
    scales = params.scaled_sizes[:, 0, 0] // 96
    pairs, counts = np.unique(np.column_stack([params.camera_indices, scales]), axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 2], [0, 3], [1, 2], [2, 1], [3, 1]]
    np.testing.assert_allclose(counts / 4000, np.divide([3, 1, 3, 0.5, 0.5], 8), atol=0.02)


@pytest.mark.parametrize(
    ("source", "message"), [('{cameras="yard"}', "'yard' matches no"), ('{cameras="a", scale=2}', "minimum, maximum")]
)
def test_an_invalid_source_is_rejected(dataset_directory, source, message):
    with pytest.raises(InputError, match=message):
        make_loader(dataset_directory / "known", f"sampling.sources=[{source}]")
