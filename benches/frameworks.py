"""Time features as TensorFlow or PyTorch/XLA writes them, on simtpu and on that framework's CPU, the worst first.

For PyTorch/XLA that is XLA CPU. TensorFlow's wheel for TPUs has none, so there it is TensorFlow's own CPU kernels.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from tables import median_seconds, print_header, print_row

SIZES = {"small": 32, "large": 1024}
# Of the images that a matrix of each size is cut into.
SIDES = {32: 4, 1024: 32}
ROUNDS = 2
# From two square matrices and as many indices as they have rows.
Features = dict[str, Callable[[Any, Any, Any], Any]]
Prepare = Callable[[Callable[..., Any], int], Callable[[], Any]]


def tensorflow(device: str) -> tuple[Features, Prepare]:
    import tensorflow as tf

    def prepare(function: Callable[..., Any], n: int) -> Callable[[], Any]:
        with tf.device(device):
            arguments = [tf.identity(it) for it in (*tf.random.uniform((2, n, n)), tf.range(n) * 7 % n)]
            compiled = tf.function(function, jit_compile=device == "TPU", autograph=False)

        def run() -> Any:
            with tf.device(device):
                return compiled(*arguments).numpy()

        return run

    def image(x: Any) -> Any:
        return tf.reshape(x, (-1, SIDES[x.shape[0]], SIDES[x.shape[0]], 32))

    return {
        "add": lambda x, y, i: x + y,
        "gelu": lambda x, y, i: tf.nn.gelu(x),
        "cast": lambda x, y, i: tf.cast(x * 99, tf.int32),
        "sum of columns": lambda x, y, i: tf.reduce_sum(x, 0),
        "argmax": lambda x, y, i: tf.argmax(x, 1),
        "softmax": lambda x, y, i: tf.nn.softmax(x),
        "layer norm": lambda x, y, i: tf.nn.batch_normalization(x, *tf.nn.moments(x, 1, keepdims=True), 0, 1, 1e-5),
        "cross entropy": lambda x, y, i: tf.nn.sparse_softmax_cross_entropy_with_logits(i, x),
        "cumsum": lambda x, y, i: tf.cumsum(x, 1),
        "transpose": lambda x, y, i: tf.transpose(x),
        "gather rows": lambda x, y, i: tf.gather(x, i),
        "scatter-add rows": lambda x, y, i: tf.tensor_scatter_nd_add(x, i[:, None], y),
        "top k": lambda x, y, i: tf.math.top_k(x, 8).values,
        "matmul": lambda x, y, i: x @ y,
        "convolution": lambda x, y, i: tf.nn.conv2d(
            image(x), tf.tile(y[None, None, :32, :32], (3, 3, 1, 1)), 1, "SAME"
        ),
        "max pool": lambda x, y, i: tf.nn.max_pool2d(image(x), 2, 2, "VALID"),
    }, prepare


def torch(_device: str) -> tuple[Features, Prepare]:
    import torch
    import torch_xla
    from torch.nn import functional

    def prepare(function: Callable[..., Any], n: int) -> Callable[[], Any]:
        arguments = [it.to("xla") for it in (*torch.rand(2, n, n), torch.arange(n) * 7 % n)]
        return lambda: function(*arguments).cpu()

    def image(x: Any) -> Any:
        return x.reshape(-1, 32, SIDES[len(x)], SIDES[len(x)])

    torch_xla.device()
    # Its own threads would spin through the timing.
    torch.set_num_threads(1)
    return {
        "add": lambda x, y, i: x + y,
        "gelu": lambda x, y, i: functional.gelu(x),
        "cast": lambda x, y, i: (x * 99).int(),
        "sum of columns": lambda x, y, i: x.sum(0),
        "argmax": lambda x, y, i: x.argmax(1),
        "softmax": lambda x, y, i: x.softmax(1),
        "layer norm": lambda x, y, i: functional.layer_norm(x, x.shape[1:]),
        "cross entropy": lambda x, y, i: functional.cross_entropy(x, i),
        "cumsum": lambda x, y, i: x.cumsum(1),
        "transpose": lambda x, y, i: x.T + 1,
        "gather rows": lambda x, y, i: x[i],
        "scatter-add rows": lambda x, y, i: x.index_add(0, i, y),
        "top k": lambda x, y, i: x.topk(8).values,
        "matmul": lambda x, y, i: x @ y,
        "convolution": lambda x, y, i: functional.conv2d(
            image(x), y[:32, :32, None, None].repeat(1, 1, 3, 3), padding=1
        ),
        "max pool": lambda x, y, i: functional.max_pool2d(image(x), 2),
    }, prepare


FRAMEWORKS = {"tensorflow": tensorflow, "torch": torch}


def measure(framework: str, device: str) -> dict[str, float]:
    """In a process of its own, since PyTorch/XLA takes one backend."""
    command = [sys.executable, __file__, framework, "--device", device]
    return dict(json.loads(subprocess.check_output(command, env=os.environ | {"PJRT_DEVICE": device})))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=FRAMEWORKS)
    parser.add_argument("--device", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.device:
        features, prepare = FRAMEWORKS[options.framework](options.device)
        runs = {f"{name}, {size}": prepare(it, n) for name, it in features.items() for size, n in SIZES.items()}
        print(json.dumps({name: min(median_seconds(run) for _ in range(3)) for name, run in runs.items()}))
        return

    rounds = [[measure(options.framework, device) for device in ("TPU", "CPU")] for _ in range(ROUNDS)]
    ours, theirs = ({name: min(it[name] for it in own) for name in own[0]} for own in zip(*rounds, strict=True))
    ratios = {name: theirs[name] / ours[name] for name in ours}
    print_header("Feature", "Speed", "The CPU's time")
    for name in sorted(ratios, key=ratios.__getitem__):
        print_row(name, ratios[name], f"{theirs[name] * 1e6:.0f} us")
    for size in SIZES:
        mean = statistics.geometric_mean(ratio for name, ratio in ratios.items() if name.endswith(size))
        print_row(f"Geometric mean, {size}", mean, "")


if __name__ == "__main__":
    main()
