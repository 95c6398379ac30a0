"""`load_network`, as a user's own JAX code calls it."""

from functools import partial

import jax
import numpy as np
import optax
import pytest

import jaxcount
from jaxcount import Counter, InputError, losses
from jaxcount.config.schema import NetworkConfig
from jaxcount.models.serialization import save_model
from tests.support.helpers import assert_close, make_random_image
from tests.support.networks import make_random_model

SIZE = (27, 42)
IMAGES = np.stack([make_random_image(SIZE, seed) for seed in range(4)])


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """A two-stream model of one MCNN column, which compiles quickly."""
    directory = tmp_path_factory.mktemp("network") / "model"
    save_model(make_random_model(NetworkConfig("mmcnn", width=0.25, columns=("small",))), {}, directory)
    return directory


@pytest.fixture(scope="module")
def network(model_directory):
    return jaxcount.load_network(model_directory)


@pytest.mark.parametrize("name", ["light", "large", "starter"])
def test_bundled_model_has_the_documented_shape_and_a_gradient(name):
    module, variables = jaxcount.load_network(name)
    images = jax.ShapeDtypeStruct((2, 401, 17, 3), np.float32)

    density_maps, _ = jax.eval_shape(partial(jax.vjp, module.apply), variables, images)

    assert density_maps.shape == (2, 51, 3)


def test_shared_references_give_the_counters_density(network, model_directory):
    module, variables = network
    expected = Counter.load(model_directory, precision="float32").count(IMAGES[0], reference=list(IMAGES[2:]))

    density_maps = jax.jit(module.apply)(variables, IMAGES[:2], references=IMAGES[2:])

    assert_close(density_maps[0], expected.density)


def test_vmap_equals_a_batch_with_references_for_each_image(network):
    module, variables = network
    references = IMAGES[::-1, None]

    mapped = jax.jit(jax.vmap(module.apply, (None, 0, 0)))(variables, IMAGES, references)

    assert_close(mapped, jax.jit(module.apply)(variables, IMAGES, references))


def test_published_weights_give_the_counters_density_and_a_forward_derivative(real_data):
    (path,) = (real_data / "weights").glob("*.h5")
    module, variables = jaxcount.load_network(path)
    image = IMAGES[0].astype(np.float32)

    density, tangent = jax.jit(lambda variables: jax.jvp(partial(module.apply, variables), [image], [image]))(variables)

    assert_close(density, Counter.load(path, precision="float32").count(IMAGES[0]).density)
    assert tangent.any()


def test_optax_loop_lowers_a_point_loss_and_saves_a_model(network, tmp_path):
    module, variables = network
    targets = losses.make_loss_targets([[(5, 5), (30, 20)], [], [(9, 9)], []], SIZE, module.stride)
    optimizer = optax.adam(3e-3)

    @jax.jit
    def apply_step(variables, state):
        differentiate = jax.value_and_grad(
            lambda v: losses.compute_bayesian_loss(module.apply(v, IMAGES), targets).sum()
        )
        loss, gradients = differentiate(variables)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(variables, updates), state, loss

    state = jax.jit(optimizer.init)(variables)
    history = []
    for _ in range(20):
        variables, state, loss = apply_step(variables, state)
        history.append(float(loss))
    jaxcount.save_network(module, variables, tmp_path / "tuned")

    assert history[-1] < 0.5 * history[0]
    jax.tree.map(np.testing.assert_array_equal, jaxcount.load_network(tmp_path / "tuned")[1], variables)


def test_head_sizes_have_the_shape_of_the_density_map():
    module, variables = jaxcount.load_network()

    assert jax.eval_shape(partial(module.apply, method="predict_head_sizes"), variables, IMAGES).shape == (4, 4, 6)


@pytest.mark.parametrize(
    ("images", "references", "message"),
    [
        (IMAGES.transpose(0, 3, 1, 2), None, "images must have shape"),
        (IMAGES[:0], None, "images must have shape"),
        (IMAGES, IMAGES[:, :20], r"references must have shape \(frames, 27, 42, 3\)"),
        (IMAGES, IMAGES[:3, None], r"or \(4, frames, 27, 42, 3\)"),
    ],
)
def test_invalid_shape_is_rejected(network, images, references, message):
    module, variables = network

    with pytest.raises(InputError, match=message):
        module.apply(variables, images, references)


def test_saving_never_overwrites(network, model_directory):
    with pytest.raises(InputError, match="already exists"):
        jaxcount.save_network(*network, model_directory)


def test_saving_rejects_incomplete_variables(network, tmp_path):
    module, variables = network

    with pytest.raises(InputError, match="absent in the weights"):
        jaxcount.save_network(module, variables["params"], tmp_path / "model")
