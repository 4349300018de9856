"""Programs that run on either library. Run as a script under MXNet 2.0.0b1, it records mxnet2-training.npz."""

import inspect
import operator
from pathlib import Path

import numpy


def values(*shape, phase=0):
    """Irregular numbers that depend on no random generator."""
    return numpy.cos((numpy.arange(numpy.prod(shape)) + phase) ** 2 * 0.61).reshape(shape).astype("float32")


def steps(name, count=2, dtype="float32", **settings):
    """Six steps on `count` parameters with different multipliers, with a change of rate."""

    def run(mx):
        parameters = [
            mx.gluon.Parameter(shape=(2, 3), dtype=dtype, lr_mult=1 + at, wd_mult=0.5 + at) for at in range(count)
        ]
        for at, parameter in enumerate(parameters):
            parameter.initialize()
            parameter.set_data(mx.np.array(values(2, 3, phase=9 * at), dtype=dtype))
        trainer = mx.gluon.Trainer(parameters, name, dict(settings))
        for step in range(6):
            with mx.autograd.record():
                losses = [p.data() * mx.np.array(4 * values(2, 3, phase=step + 1), dtype=dtype) for p in parameters]
            mx.autograd.backward(losses)
            trainer.step(2)
            if step == 2:
                trainer.set_learning_rate(trainer.learning_rate / 2)
        return [parameter.data().asnumpy() for parameter in parameters]

    return run


def rates(name, *args, **kwargs):
    def run(mx):
        schedule = getattr(mx.lr_scheduler, name)(*args, **kwargs)
        return [schedule(update) for update in range(16)]

    return run


def scheduled(mx):
    parameter = mx.gluon.Parameter(shape=(1,), init="zeros")
    parameter.initialize()
    schedule = mx.lr_scheduler.CosineScheduler(6, 0.5, 0.1, warmup_steps=3)
    trainer = mx.gluon.Trainer([parameter], mx.optimizer.SGD(learning_rate=0.5, lr_scheduler=schedule))
    path = []
    for _ in range(8):
        with mx.autograd.record():
            loss = parameter.data() * 1
        loss.backward()
        trainer.step(1)
        path.append([parameter.data().item(), trainer.learning_rate])
    return path


def filled(name, shape, *args, **kwargs):
    def run(mx):
        array = mx.np.zeros(shape)
        getattr(mx.init, name)(*args, **kwargs)._init_weight("weight", array)
        return array.asnumpy()

    return run


def recurrent(*args, size, **kwargs):
    def run(mx):
        kinds = ["i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight"]
        marks = {f"{kind}_initializer": mx.init.Constant(mark) for mark, kind in enumerate(kinds, 1)}
        return filled("RNNFused", (size,), *args, **kwargs, **marks)(mx)

    return run


def split(length, count):
    def run(mx):
        return [len(part) for part in mx.gluon.utils.split_data(mx.np.ones((length, 2)), count, even_split=False)]

    return run


SHARED = {"learning_rate": 0.05, "wd": 0.1, "clip_gradient": 0.7, "rescale_grad": 0.5}
MOMENTS = {"beta1": 0.6, "beta2": 0.8, "epsilon": 0.01}
TUNED = {
    "sgd": {"momentum": 0.7},
    "nag": {"momentum": 0.7},
    "adagrad": {"epsilon": 0.01},
    "adadelta": {"rho": 0.7, "epsilon": 0.01},
    "rmsprop": {"rho": 0.7, "epsilon": 0.01, "clip_weights": 0.9},
    "ftrl": {"lamda1": 0.5, "beta": 0.7},
    "adam": MOMENTS,
    "adamw": MOMENTS,
    "adabelief": MOMENTS,
    "adamax": MOMENTS,
    "nadam": {**MOMENTS, "schedule_decay": 0.5},
    "lamb": {**MOMENTS, "lower_bound": 1.5, "upper_bound": 1.7},
    "lars": {"momentum": 0.7, "eta": 0.5, "epsilon": 0.01},
}
# MXNet's Nadam advances one momentum schedule for all parameters, so it is the published rule only for one.
COUNTS = {name: 1 if name == "nadam" else 2 for name in TUNED}
WARM = {"base_lr": 0.5, "warmup_steps": 4, "warmup_begin_lr": 0.1}
SCENARIOS = {
    **{name: steps(name, COUNTS[name]) for name in TUNED},
    **{f"{name}_tuned": steps(name, COUNTS[name], **SHARED, **settings) for name, settings in TUNED.items()},
    # MXNet's AdaBelief alone clips after the decay, against its own manual, so it is given one or the other.
    "adabelief_tuned": steps("adabelief", **{**SHARED, "wd": 0}, **MOMENTS),
    "adabelief_uncorrected": steps("adabelief", wd=0.1, **MOMENTS, correct_bias=False),
    "rmsprop_centered": steps("rmsprop", **SHARED, centered=True, momentum=0.7, epsilon=0.01),
    "adamw_uncorrected": steps("adamw", **SHARED, **MOMENTS, correct_bias=False),
    "lamb_uncorrected": steps("lamb", **SHARED, bias_correction=False),
    "sgd_master": steps("sgd", dtype="float16", learning_rate=1e-3, momentum=0.9, multi_precision=True),
    "factor": rates("FactorScheduler", 3, 0.5, 1e-3),
    "factor_warm": rates("FactorScheduler", 3, 0.5, **WARM),
    "multi_factor": rates("MultiFactorScheduler", [2, 7, 8], 0.1),
    "multi_factor_warm": rates("MultiFactorScheduler", [2, 7], 0.1, **WARM, warmup_mode="constant"),
    "poly": rates("PolyScheduler", 10),
    "poly_warm": rates("PolyScheduler", 12, pwr=0.5, final_lr=0.05, **WARM),
    "cosine": rates("CosineScheduler", 10),
    "cosine_warm": rates("CosineScheduler", 12, final_lr=0.05, **WARM),
    "scheduled": scheduled,
    "bilinear_even": filled("Bilinear", (2, 1, 4, 4)),
    "bilinear_wide": filled("Bilinear", (1, 1, 8, 8)),
    "bilinear_odd": filled("Bilinear", (1, 2, 5, 5)),
    "lstm_bias": filled("LSTMBias", (8,), 2.0),
    "rnn_gru": recurrent("gru", 2, 2, True, size=180),
    "rnn_projected": recurrent("lstm", 2, 3, projection_size=2, size=168),
    "split": split(11, 4),
}


def signatures(mx):
    """Positional arguments and their defaults. A learning rate's is None here, so the steps above check it."""

    def spelled(parameter):
        is_bare = parameter.default is parameter.empty or parameter.name == "learning_rate"
        return parameter.name if is_bare else f"{parameter.name}={parameter.default!r}"

    lines = []
    for owner, names in SIGNED.items():
        for name in names.split():
            parameters = inspect.signature(operator.attrgetter(f"{owner}.{name}")(mx)).parameters.values()
            lines.append(" ".join([name, *(spelled(p) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)]))
    return lines


SIGNED = {
    "optimizer": "Optimizer SGD NAG Adam AdamW AdaGrad AdaDelta RMSProp Adamax Nadam AdaBelief Ftrl LAMB LARS",
    "lr_scheduler": "LRScheduler FactorScheduler MultiFactorScheduler PolyScheduler CosineScheduler",
    "init": "InitDesc Constant Bilinear LSTMBias RNNFused Mixed Load",
    "amp": "init_trainer scale_loss unscale",
    "gluon": "Trainer Trainer.update Trainer.allreduce_grads Block.setattr Block.cast Block.apply "
    "Block.share_parameters utils.split_data utils.split_and_load",
}

if __name__ == "__main__":
    import mxnet.amp

    mxnet.npx.set_np()
    results = {name: numpy.array(run(mxnet)) for name, run in SCENARIOS.items()}
    numpy.savez_compressed(Path(__file__).with_name("mxnet2-training.npz"), signatures=signatures(mxnet), **results)
