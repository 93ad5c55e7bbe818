"""Rebuilds a published fluid simulator from our layers, loads its weights, and runs it.

The network is that of Ummenhofer, Prantl, Thuerey and Koltun, "Lagrangian Fluid Simulation with
Continuous Convolutions" (2020). docs/index.md says what the folder must hold.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tf_sparseconv as sc

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", type=Path, help="with weights.npz and steps.npz")
parser.add_argument("--steps", type=int, default=60)
parser.add_argument("--plot", default="fluid.png")
arguments = parser.parse_args()

EXTENT, TIME_STEP = 0.225, 0.02  # metres, seconds


def convolution(filters: int, name: str) -> sc.layers.ContinuousConv:
    return sc.layers.ContinuousConv(
        filters,
        kernel_size=4,
        coordinate_mapping="ball_to_cube_volume_preserving",
        normalize=False,
        radius_search_ignore_query_points=True,
        window_function="poly6",
        name=name,
    )


class Simulator(sc.Model):
    """Moves the particles as gravity would, and lets the network correct that."""

    def __init__(self) -> None:
        super().__init__()
        # These have the checkpoint's names, so loading it needs no table of names.
        self.gravity = self.add_weight(shape=(3,), trainable=False, name="gravity")
        self.walls = convolution(32, "conv0_obstacle")
        self.fluid = convolution(32, "conv0_fluid")
        self.own = keras.layers.Dense(32, name="dense0_fluid")
        widths = {1: 64, 2: 64, 3: 3}
        self.convs = [convolution(width, f"conv{i}") for i, width in widths.items()]
        self.denses = [keras.layers.Dense(width, name=f"dense{i}") for i, width in widths.items()]

    def call(self, state: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        velocities = state["velocities"] + TIME_STEP * self.gravity
        moved = state["positions"] + TIME_STEP * (state["velocities"] + velocities) / 2
        x = tf.pad(velocities, [[0, 0], [1, 0]], constant_values=1)
        from_walls = self.walls(state["normals"], state["box"], moved, EXTENT)
        x = tf.concat([from_walls, self.fluid(x, moved, moved, EXTENT), self.own(x)], axis=1)
        for conv, dense in zip(self.convs, self.denses, strict=True):
            y = conv(tf.nn.relu(x), moved, moved, EXTENT) + dense(tf.nn.relu(x))
            x = x + y if x.shape[1] == y.shape[1] else y
        positions = moved + x / 128
        return {"positions": positions, "velocities": (positions - state["positions"]) / TIME_STEP}


recorded = np.load(arguments.folder / "steps.npz")
scene = {key: recorded[key] for key in ("box", "normals")}
starts = [
    {"positions": positions, "velocities": velocities, **scene}
    for positions, velocities in zip(recorded["positions"], recorded["velocities"], strict=True)
]
simulator = Simulator()
simulator(starts[0])
sc.convert.load(simulator, arguments.folder / "weights.npz", source="open3d")

run = [starts[0]]
for _ in range(arguments.steps):
    run.append(simulator.predict_on_batch(run[-1]) | scene)

figure = Figure(figsize=(10, 2.6), layout="constrained")
shown = np.linspace(0, arguments.steps, 5).astype(int)
for axes, step in zip(figure.subplots(1, 5, sharey=True), shown, strict=True):
    speeds = np.linalg.norm(run[step]["velocities"], axis=1)
    axes.scatter(*scene["box"][:, :2].T, s=1, color="0.85")
    axes.scatter(*run[step]["positions"][:, :2].T, s=8, c=speeds, vmin=0, vmax=3)
    axes.set(title=f"{step * TIME_STEP:.2f} s", aspect="equal", xlabel="metres")
figure.savefig(arguments.plot, dpi=100)

ours = [simulator.predict_on_batch(start)["positions"] for start in starts]
error = np.linalg.norm(ours - recorded["next_positions"], axis=-1).max()
print(f"The largest distance from a recorded position is {error:.1e} m")
