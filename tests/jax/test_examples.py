import os

import jax
import numpy as np
import pytest
import splash_transformer
import transformer


def test_the_transformer_learns_the_same_on_eight_cores_as_on_one():
    text = transformer.TEXT.read_text()

    def run(devices):
        steps = list(transformer.train(transformer.make_mesh(devices), text, steps=12))
        return [float(loss) for loss, _ in steps], steps[-1][1]

    (sharded, weights), (alone, _) = run(jax.devices()), run(jax.devices()[:1])
    np.testing.assert_allclose(sharded, alone, rtol=2e-3)
    assert sharded[-1] < 0.7 * sharded[0]
    assert [shard.data.shape for shard in weights["layers"][0]["up"].addressable_shards] == [(64, 128)] * 8


def test_the_demo_prints_devices_and_progress(python):
    output = python("examples/jax/transformer.py", "--steps", "2")
    assert "8 x TPU v5 lite" in output and "TpuDevice(id=7" in output and "step    2/2  loss " in output


def test_splash_attention_learns_as_plain_attention_does():
    mesh, text = transformer.make_mesh(jax.devices()), transformer.TEXT.read_text()

    def losses(attention):
        steps = transformer.train(mesh, text, 6, 4, splash_transformer.CONTEXT, attention)
        return [float(loss) for loss, _ in steps]

    splash = losses(splash_transformer.splash_attention(mesh))
    np.testing.assert_allclose(splash, losses(transformer.causal_attention), rtol=2e-3)
    assert splash[-1] < 0.8 * splash[0]


@pytest.mark.skipif(not os.environ.get("TEST_DOWNLOADS"), reason="downloads 350 MB; set TEST_DOWNLOADS=1")
def test_distilgpt2_generates_the_tokens_of_xla_cpu():
    import distilgpt2

    weights, tokenizer = distilgpt2.download()
    prompt = list(tokenizer.encode("Scientists have discovered that the").ids)
    with jax.default_matmul_precision("highest"):
        ours, expected = (distilgpt2.generate(weights, prompt, 24, jax.devices(kind)[0]) for kind in ("tpu", "cpu"))
    assert ours == expected
