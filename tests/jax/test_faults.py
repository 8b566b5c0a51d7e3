"""SIMTPU_FAULTS, as JAX meets it. A platform counts from its start, so each test has a process of its own."""


def test_each_fault_strikes_once_and_work_goes_on(fresh_jax):
    script = """
    x, double = np.arange(4.0), jax.jit(lambda x: x * 2)
    def fails(text, action):
        with pytest.raises(jax.errors.JaxRuntimeError, match=text):
            action()
    fails("RESOURCE_EXHAUSTED.*allocation 1 failed.*SIMTPU_FAULTS=allocation:1", lambda: jax.device_put(x))
    damaged = jax.device_put(x)
    fails("DATA_LOSS: transfer 1 failed", damaged.block_until_ready)
    fails("DATA_LOSS: transfer 1 failed", double(damaged).block_until_ready)
    whole = jax.device_put(x)
    fails("ABORTED: launch 2 failed", double(whole).block_until_ready)
    fails("DATA_LOSS: transfer 3 failed", lambda: np.asarray(double(whole)))
    fails("DATA_LOSS: transfer 4 failed", jax.device_put(whole, jax.devices()[1]).block_until_ready)
    print(double(whole))
    """
    faults = "allocation:1,transfer:1,launch:2,transfer:3,transfer:4"
    assert fresh_jax(script, SIMTPU_FAULTS=faults) == "[0. 2. 4. 6.]\n"


def test_training_goes_on_without_a_lost_chip_and_noise_changes_no_value(fresh_jax):
    script = """
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    def spread(x, devices):
        return jax.device_put(x, NamedSharding(Mesh(devices, "i"), PartitionSpec("i")))
    step = jax.jit(lambda x: x + x.sum())
    x = spread(np.ones(8, np.int32), jax.devices())
    checkpoint = np.asarray(step(step(x)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="UNAVAILABLE: the chip of TPU 5 is lost"):
        step(x).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="UNAVAILABLE: the chip of TPU 5 is lost"):
        jax.device_put(checkpoint, jax.devices()[5]).block_until_ready()
    print(np.asarray(step(spread(checkpoint, jax.devices()[:4]))))
    """
    assert fresh_jax(script, SIMTPU_FAULTS="chip:5:at:3,noise:3") == "[729 729 729 729 729 729 729 729]\n"


def test_noise_holds_back_work_that_would_be_done_at_once(fresh_jax):
    script = """
    x, negate = jax.device_put(np.ones(4)).block_until_ready(), jax.jit(jnp.negative)
    def is_late():
        y = negate(x)
        late = not y.is_ready()
        assert (np.asarray(y) == -1).all()
        return late
    print(any([is_late() for _ in range(40)]))
    """
    assert [fresh_jax(script, SIMTPU_FAULTS=faults) for faults in ("", "noise:1")] == ["False\n", "True\n"]
