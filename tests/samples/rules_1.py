"""Wrote format-1-rules.checkpoint and format-1-adamw.states, with the optimizers whose rules have changed since."""

from pathlib import Path

from glueball import autograd, gluon, np

RUNS = [
    ("adamw", "float32", {"learning_rate": 0.1, "wd": 0.1, "epsilon": 0.01}),
    ("rmsprop", "float32", {"learning_rate": 0.1, "momentum": 0.5}),
    ("rmsprop", "float32", {"learning_rate": 0.1, "centered": True}),
    ("adam", "float16", {"learning_rate": 2e-4}),
]


def new_runs():
    nets, trainers = [], []
    for name, dtype, settings in RUNS:
        nets.append(gluon.nn.Dense(1, in_units=2, use_bias=False, dtype=dtype))
        nets[-1].initialize("ones")
        trainers.append(gluon.Trainer(nets[-1].collect_params(), name, settings))
    return nets, trainers


def train(nets, trainers):
    for net, trainer in zip(nets, trainers, strict=True):
        for _ in range(5):
            with autograd.record():
                loss = net(np.array([[1, 0]], net.weight.dtype)) ** 2
            loss.backward()
            trainer.step(1)
    return [net.weight.data().tolist() for net in nets]


if __name__ == "__main__":
    saved, unbroken = new_runs(), new_runs()
    train(*saved), train(*unbroken)
    here = Path(__file__).parent
    gluon.utils.save_checkpoint(here / "format-1-rules.checkpoint", *saved, extra=train(*unbroken))
    saved[1][0].save_states(here / "format-1-adamw.states")
