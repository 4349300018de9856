"""The optimizers' formulas in NumPy's float64. Each takes the weight, gradient, rate, decay, step number and state."""

from collections import defaultdict

import numpy
from numpy import sqrt
from numpy.linalg import norm


def sgd(w, g, lr, wd, t, s, momentum):
    s["v"] = momentum * s["v"] + lr * (g + wd * w)
    return w - s["v"]


def nag(w, g, lr, wd, t, s, momentum):
    before = s["v"]
    s["v"] = momentum * before - lr * (g + wd * w)
    return w - momentum * before + (1 + momentum) * s["v"]


def lars(w, g, lr, wd, t, s, momentum, eta, epsilon):
    trust = eta * norm(w) / (norm(s["unclipped"]) + wd * norm(w) + epsilon)
    return sgd(w, g, lr * trust, wd, t, s, momentum)


def average(s, key, value, kept):
    s[key] = s[key] + (1 - kept) * (value - s[key])
    return s[key]


def adagrad(w, g, lr, wd, t, s, epsilon):
    g = g + wd * w
    s["h"] = s["h"] + g**2
    return w - lr * g / (sqrt(s["h"]) + epsilon)


def adadelta(w, g, lr, wd, t, s, rho, epsilon):
    g = g + wd * w
    delta = g * sqrt((s["d"] + epsilon) / (average(s, "g", g**2, rho) + epsilon))
    average(s, "d", delta**2, rho)
    return w - lr * delta


def rmsprop(w, g, lr, wd, t, s, rho, epsilon, centered=False, momentum=0, clip_weights=numpy.inf):
    g = g + wd * w
    squares = average(s, "n", g**2, rho)
    if centered:
        w = sgd(w, g / sqrt(squares - average(s, "m", g, rho) ** 2 + epsilon), lr, 0, t, s, momentum)
    else:
        w = sgd(w, g / (sqrt(squares) + epsilon), lr, 0, t, s, momentum)
    return w.clip(-clip_weights, clip_weights)


def ftrl(w, g, lr, wd, t, s, lamda1, beta):
    sigma = (sqrt(s["n"] + g**2) - sqrt(s["n"])) / lr
    s["z"], s["n"] = s["z"] + g - sigma * w, s["n"] + g**2
    return -numpy.sign(s["z"]) * numpy.maximum(abs(s["z"]) - lamda1, 0) / ((beta + sqrt(s["n"])) / lr + wd)


def adamw(w, g, lr, wd, t, s, beta1, beta2, epsilon, correct_bias=True):
    mean, variance = average(s, "m", g, beta1), average(s, "v", g**2, beta2)
    if correct_bias:
        mean, variance = mean / (1 - beta1**t), variance / (1 - beta2**t)
    return w - lr * (mean / (sqrt(variance) + epsilon) + wd * w)


def gluon_adamw(w, g, lr, wd, t, s, beta1, beta2, epsilon):
    return adamw(w, g, lr * sqrt(1 - beta2**t) / (1 - beta1**t), wd, t, s, beta1, beta2, epsilon, correct_bias=False)


def adam(w, g, lr, wd, t, s, **settings):
    return gluon_adamw(w, g + wd * w, lr, 0, t, s, **settings)


def adabelief(w, g, lr, wd, t, s, beta1, beta2, epsilon):
    g = g + wd * w
    mean = average(s, "m", g, beta1)
    s["s"] = average(s, "s", (g - mean) ** 2, beta2) + epsilon
    return w - lr * sqrt(1 - beta2**t) / (1 - beta1**t) * mean / (sqrt(s["s"]) + epsilon)


def adamax(w, g, lr, wd, t, s, beta1, beta2, epsilon):
    g = g + wd * w
    s["u"] = numpy.maximum(beta2 * s["u"], abs(g))
    return w - lr * average(s, "m", g, beta1) / (1 - beta1**t) / (s["u"] + epsilon)


def nadam(w, g, lr, wd, t, s, beta1, beta2, epsilon, schedule_decay):
    g, mu = g + wd * w, beta1 * (1 - 0.96 ** (schedule_decay * numpy.arange(1, t + 2)) / 2)
    mean = (1 - mu[-2]) * g / (1 - mu[:-1].prod()) + mu[-1] * average(s, "m", g, beta1) / (1 - mu.prod())
    return w - lr * mean / (sqrt(average(s, "v", g**2, beta2) / (1 - beta2**t)) + epsilon)


def lamb(w, g, lr, wd, t, s, beta1, beta2, epsilon, lower_bound=0, upper_bound=numpy.inf):
    mean, variance = average(s, "m", g, beta1) / (1 - beta1**t), average(s, "v", g**2, beta2) / (1 - beta2**t)
    direction = mean / (sqrt(variance) + epsilon) + wd * w
    return w - lr * min(max(norm(w), lower_bound), upper_bound) * direction / norm(direction)


def reference(name, settings, weight, gradients, rates, wd=0, bound=numpy.inf):
    weight, state = numpy.asarray(weight, "float64"), defaultdict(float)
    for count, (gradient, rate) in enumerate(zip(numpy.asarray(gradients, "float64"), rates, strict=True), 1):
        state["unclipped"] = gradient
        weight = globals()[name](weight, gradient.clip(-bound, bound), rate, wd, count, state, **settings)
    return weight


MOMENTS = {"beta1": 0.6, "beta2": 0.8, "epsilon": 0.01}
CASES = {
    **{name: (name, MOMENTS) for name in ("adam", "adamw", "adabelief", "adamax", "lamb")},
    **{name: (name, {"momentum": 0.7}) for name in ("sgd", "nag")},
    **{f"{name} without momentum": (name, {"momentum": 0}) for name in ("sgd", "nag")},
    **{name: (name, {"rho": 0.7, "epsilon": 0.01}) for name in ("adadelta", "rmsprop")},
    "adagrad": ("adagrad", {"epsilon": 0.01}),
    "centred": ("rmsprop", {"rho": 0.7, "epsilon": 0.01, "centered": True, "momentum": 0.6, "clip_weights": 0.9}),
    "rmsprop with momentum": ("rmsprop", {"rho": 0.7, "epsilon": 0.01, "momentum": 0.6}),
    "ftrl": ("ftrl", {"lamda1": 0.5, "beta": 0.7}),
    "uncorrected": ("adamw", MOMENTS | {"correct_bias": False}),
    "nadam": ("nadam", MOMENTS | {"schedule_decay": 0.5}),
    "lamb from below": ("lamb", MOMENTS | {"lower_bound": 9}),
    "lamb from above": ("lamb", MOMENTS | {"upper_bound": 1}),
    "lars": ("lars", {"momentum": 0.7, "eta": 0.5, "epsilon": 0.01}),
}
