"""Devices, variables and Keras models."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from oracle import integers, normal


def test_eager_ops_run_on_every_device_and_copy_between_them():
    devices = tf.config.list_logical_devices("TPU")
    assert len(devices) == 8
    value = tf.constant([[1.0, 2.0]])
    for device in devices:
        with tf.device(device.name):
            value = value + 1
        assert value.device.endswith(device.name)
    assert value.numpy().tolist() == [[9, 10]]


def test_updating_a_variable_leaves_earlier_reads_alone():
    with tf.device("/TPU:0"):
        variable = tf.Variable([1.0, 2.0])
        double = tf.function(lambda: variable.assign_add(variable), jit_compile=True, autograph=False)
        double()
        before = variable.read_value()
        double()
        double()
    assert (before.numpy().tolist(), variable.numpy().tolist()) == ([2, 4], [8, 16])


def test_a_dynamic_result_is_the_next_programs_argument():
    with tf.device("/TPU:0"):
        positive = tf.function(lambda x: x[x > 0], jit_compile=True, autograph=False)(tf.constant([1.0, -2.0, 3.0]))
        assert (positive * 2).numpy().tolist() == [2, 6]


def test_memory_is_charged_padded_and_given_back():
    def in_use():
        return tf.config.experimental.get_memory_info("TPU:1")["current"]

    before = in_use()
    with tf.device("/TPU:1"):
        array = tf.identity(normal(1000, 100))
    array.numpy()
    assert in_use() - before == 1024 * 104 * 4
    del array
    # The thread that copied it to the host may hold the tensor a moment longer.
    deadline = time.monotonic() + 10
    while in_use() != before and time.monotonic() < deadline:
        time.sleep(0.01)
    assert in_use() == before


def test_running_out_of_memory_raises_and_the_device_works_on():
    with tf.device("/TPU:0"):
        with pytest.raises(tf.errors.ResourceExhaustedError):
            tf.function(lambda x: tf.broadcast_to(x, [1 << 17, 1 << 17]), jit_compile=True, autograph=False)(
                tf.ones([])
            )
        assert (tf.ones([]) + 1).numpy() == 2


def convnet():
    return normal(16, 8, 8, 2), [
        layers.Conv2D(4, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.SeparableConv2D(4, 2, activation="tanh"),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.GlobalAveragePooling2D(),
    ]


def recurrent():
    return integers(11, 16, 5), [layers.Embedding(11, 6), layers.LSTM(5, return_sequences=True), layers.GRU(4)]


def transformer():
    x = keras.Input([5, 8])
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4, use_bias=False)(x, x, use_causal_mask=True))
    return normal(16, 5, 8), [keras.Model(x, y), layers.Dense(8, "gelu"), layers.Flatten()]


@pytest.mark.parametrize("architecture, optimizer", [(convnet, "sgd"), (recurrent, "rmsprop"), (transformer, "adam")])
def test_keras_trains_as_on_the_cpu(architecture, optimizer):
    def train(device, weights=None):
        with tf.device(device):
            inputs, body = architecture()
            model = keras.Sequential([keras.Input(inputs.shape[1:], dtype=inputs.dtype), *body, layers.Dense(3)])
            if weights:
                model.set_weights(weights)
            first = model.get_weights()
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            model.compile(optimizer, loss, jit_compile="TPU" in device)
            losses = [model.train_on_batch(inputs, integers(3, 16)) for _ in range(4)]
        assert all(device[1:] in weight.value.device for weight in model.weights)
        return first, losses, model.get_weights()

    first, cpu_losses, cpu_weights = train("/CPU:0")
    _, tpu_losses, tpu_weights = train("/TPU:0", first)
    np.testing.assert_allclose(tpu_losses, cpu_losses, rtol=1e-4)
    for actual, expected in zip(tpu_weights, cpu_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
