import numpy as np

from jaxcount.solver.packing import pack_problem


def test_one_long_camera_does_not_pad_the_others():
    rng = np.random.default_rng(0)
    features = [rng.random((frame_count, 300)) for frame_count in [5] * 200 + [5000]]
    counts = [x.sum(axis=1) for x in features]

    problem, _ = pack_problem(features, counts, 10, 30, np.float32)

    assert sum(x.size for x in problem.features) < 1.2 * 300 * (1000 + 301)
