"""`Counter` in worker processes."""

import json

import pytest

from tests.support.counting import STORED_CALIBRATION, STORED_DIRECTORY, STORED_MODEL
from tests.support.helpers import run_python

SCRIPT = """
import json, multiprocessing, sys
from jaxcount import Counter, Zone

model, calibration, image = sys.argv[1:]


def count_with_inherited_counter():
    return counter.count(image)


def count_all_with_inherited_counter():
    return list(counter.count_all([image]))


def load_counter():
    return Counter.load(model)


def summarize_estimate(estimate):
    return [estimate.count, estimate.interval, estimate.zones["corner"].count]


if __name__ == "__main__":
    counter = Counter.load(model, calibration).with_zones([Zone("corner", [(0, 0), (1, 0), (1, 1)])])
    results = {"parent": summarize_estimate(counter.count(image)), "fork": {}}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results["spawn"] = summarize_estimate(pool.apply_async(counter.count, [image]).get(240))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        calls = {
            "inherited": (count_with_inherited_counter, []),
            "count_all": (count_all_with_inherited_counter, []),
            "pickled": (counter.count, [image]),
            "loaded": (load_counter, []),
        }
        for name, call in calls.items():
            try:
                pool.apply_async(*call).get(60)
            except RuntimeError as error:
                results["fork"][name] = str(error)
    results["parent after fork"] = summarize_estimate(counter.count(image))
    print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    script_path = tmp_path_factory.mktemp("processes") / "script.py"
    script_path.write_text(SCRIPT)
    return json.loads(run_python(script_path, STORED_MODEL, STORED_CALIBRATION, STORED_DIRECTORY / "frame.png").stdout)


def test_a_spawned_worker_gives_the_parents_estimate(results):
    assert results["spawn"] == results["parent"]


@pytest.mark.parametrize("name", ["inherited", "count_all", "pickled", "loaded"])
def test_a_forked_worker_raises_an_error_that_names_the_remedy(results, name):
    assert "forked" in results["fork"][name]
    assert "spawn" in results["fork"][name]


def test_the_parent_still_counts_after_a_fork(results):
    assert results["parent after fork"] == results["parent"]
