import numpy as np

from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.preprocessing import needs_scale_selection, prepare_image


def test_a_model_without_head_sizes_counts_at_the_input_size(counter, pixels):
    assert not needs_scale_selection(counter.predictor, CameraContext())
    assert prepare_image(counter.predictor, CameraContext(), np.zeros((1800, 2000, 3), np.uint8)).size == (1800, 2000)
    assert counter.count(pixels).head_sizes is None
