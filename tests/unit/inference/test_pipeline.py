from dataclasses import replace

import numpy as np

from jaxcount.inference.camera_context import CameraContext
from jaxcount.inference.camera_setup import encode_camera_references
from jaxcount.inference.pipeline import count_image, count_pairs
from jaxcount.inference.predictor import DensityPredictor
from tests.support.helpers import assert_close, make_random_image


def test_cameras_that_share_a_batch_keep_their_own_references_and_rois(counter, pixels, monkeypatch):
    predictor = counter.predictor
    whole_context = CameraContext(size=(96, 128), input_scale=1)
    masked_context = replace(whole_context, roi=np.tri(96, 128, dtype=bool))
    pairs = []
    for seed, context in enumerate([masked_context, whole_context]):
        references = encode_camera_references(predictor, context, [make_random_image((96, 128), seed)])
        pairs.append((context.with_references(references), pixels))
    expected = [count_image(predictor, context, image).density for context, image in pairs]

    monkeypatch.setattr(DensityPredictor, "get_batch_size", lambda *_: 3)

    assert_close([estimate.density for estimate in count_pairs(predictor, pairs)], expected)
