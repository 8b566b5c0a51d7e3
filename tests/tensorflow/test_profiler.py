"""The device timeline of TensorFlow's profiler."""

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2


def test_the_profile_has_the_runs_and_ops_of_the_device(tmp_path):
    @tf.function(jit_compile=True, autograph=False)
    def layer(x):
        return tf.matmul(x, x, name="square")

    with tf.device("/TPU:1"):
        x = tf.ones((128, 128))
        layer(x).numpy()
        with tf.profiler.experimental.Profile(str(tmp_path)):
            layer(layer(x)).numpy()

    (path,) = tmp_path.rglob("*.xplane.pb")
    (plane,) = [plane for plane in xplane_pb2.XSpace.FromString(path.read_bytes()).planes if "TPU:" in plane.name]
    lines = {line.name: [plane.event_metadata[event.metadata_id] for event in line.events] for line in plane.lines}
    assert plane.name == "/device:TPU:1"
    assert ["layer" in module.name for module in lines["XLA Modules"]] == [True, True]
    assert sum(any("square" in stat.str_value for stat in op.stats) for op in lines["XLA Ops"]) == 2
