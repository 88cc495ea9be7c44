"""JAX's arrays and pytrees in checkpoints. They run in a process of their own, which has two devices."""

from tests.support import run

START = """
    import jax, jax.numpy as jnp, numpy as np, optax, pytest
    from flax import linen, nnx, struct
    from flax.training import train_state
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    from snapshot import Saver
    from snapshot.errors import CheckpointError

    def bits(tree):
        def one(leaf):
            is_key = jax.dtypes.issubdtype(getattr(leaf, "dtype", int), jax.dtypes.prng_key)
            return str(jax.typeof(leaf)), np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()
        return [one(leaf) for leaf in jax.tree.leaves(tree)]
"""
LINEN = """
    class State(train_state.TrainState):
        key: jax.Array
        epoch: int = struct.field(pytree_node=False)

    def fresh(seed, layers=2, width=8):
        net = linen.Sequential([*(linen.Dense(width) for _ in range(layers)), linen.Dropout(0.3, deterministic=False)])
        key = jax.random.key(seed)
        optimizer = optax.MultiSteps(optax.inject_hyperparams(optax.adamw)(optax.linear_schedule(0.1, 0, 9)), 2)
        return State.create(apply_fn=net.apply, params=net.init(key, jnp.ones(4)), tx=optimizer, key=key, epoch=seed)

    def step(state):
        key, own = jax.random.split(state.key)
        grads = jax.grad(lambda params: state.apply_fn(params, jnp.ones(4), rngs={"dropout": own}).var())(state.params)
        return state.apply_gradients(grads=grads, key=key)

    saver, state = Saver("linen"), step(step(step(fresh(1))))
    saver.save({"state": state}, wait=False)
    resumed = saver.restore({"state": fresh(2)})["state"]
    assert resumed.epoch == 1 and bits(step(step(resumed))) == bits(step(step(state)))
    assert bits(saver.restore({"state": jax.eval_shape(lambda: fresh(2))})["state"].params) == bits(state.params)
    assert bits(saver.restore()["state"]["params"]) == bits(state.params)
    for other, problem in ((fresh(2, width=4), "shape"), (fresh(2, 3), "not in the ch"), (fresh(2, 1), "not in the t")):
        with pytest.raises(CheckpointError, match=problem):
            saver.restore({"state": other})
"""
NNX = """
    def fresh(seed, layers=2):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(*(nnx.Linear(4, 4, rngs=rngs) for _ in range(layers)), nnx.Dropout(0.3, rngs=rngs))
        return {"model": model, "optimizer": nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)}

    def step(state):
        grads = nnx.grad(lambda model: model(jnp.ones(4)).var())(state["model"])
        state["optimizer"].update(state["model"], grads)
        return bits([nnx.state(part) for part in state.values()])

    saver, first, second = Saver("nnx"), fresh(1), fresh(2)
    step(first)
    saver.save(first)
    assert bits(saver.restore({"model": nnx.state(second["model"])})) == bits(nnx.state(first["model"]))
    saver.restore(second)
    assert step(second) == step(first)
    with pytest.raises(CheckpointError, match="not in the target"):
        saver.restore({"model": fresh(3, layers=1)["model"]})
"""
ARRAYS = """
    halves = NamedSharding(Mesh(jax.devices(), ["x"]), PartitionSpec("x"))
    keys = jax.random.split(jax.random.key(0, impl="rbg"), 2)
    state = {"w": jnp.arange(8, dtype=jnp.bfloat16), "keys": keys, "weak": jnp.asarray(1.0)}
    state["raw"] = jax.random.PRNGKey(1)
    (saver := Saver("arrays")).save(state | {"w": jax.device_put(state["w"], halves)})
    assert bits(saver.restore()) == bits(state)
    found = saver.restore(state | {name: jax.device_put(state[name], halves) for name in ("w", "keys")})
    assert bits(found) == bits(state) and found["w"].sharding == found["keys"].sharding == halves
    assert not found["raw"].committed
    saver.save({"layers": [np.ones((2, 2), np.float32)] * 2})
    assert isinstance(saver.restore({"layers": [jnp.zeros((2, 2))] * 2})["layers"][0], jax.Array)
    for layers in ([jnp.zeros((8, 8))] * 2, [jnp.zeros((2, 2))] * 4, [jnp.zeros((2, 2))]):
        with pytest.raises(CheckpointError):
            saver.restore({"layers": layers})
    print(1)
"""


def test_flax_resumes_bit_for_bit_and_arrays_get_their_targets_sharding(tmp_path):
    devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    assert run(tmp_path, START + LINEN + NNX + ARRAYS, **devices) == 1
