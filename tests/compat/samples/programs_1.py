"""Programs for MXNet 1 that run alike on the real thing and on the alias. Each gives a list of arrays or strings."""

import numpy

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def values(*shape):
    return numpy.sin(numpy.arange(numpy.prod(shape)) * 1.7 + len(shape)).reshape(shape).astype("float32")


def filled(mx, net, *inputs):
    net.initialize()
    net(*inputs)
    for name, parameter in net.collect_params().items():
        parameter.set_data(
            mx.nd.array(abs(values(*parameter.shape)) if "var" in name else values(*parameter.shape) / 2)
        )
    return net


def trained(mx, net, *inputs):
    """The names, and the outputs and parameters around a step, imperative and then hybridized."""
    filled(mx, net, *inputs)
    trainer, found = mx.gluon.Trainer(net.collect_params(), "sgd"), list(net.collect_params())
    for hybridizes in (False, True):
        net.hybridize(hybridizes)
        with mx.autograd.record():
            y = net(*inputs)
            loss = (y * mx.nd.array(values(*y.shape))).sum()
        loss.backward()
        trainer.step(1)
        found += [y, net(*inputs), *(parameter.data() for parameter in net.collect_params().values())]
    return found


@program
def prefixes(mx):
    nn, rnn = mx.gluon.nn, mx.gluon.rnn

    class Stage(mx.gluon.Block):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            with self.name_scope():
                self.body = nn.HybridSequential(prefix="")
                with self.body.name_scope():
                    self.body.add(nn.Conv2D(2, 1), nn.BatchNorm(), nn.Conv1DTranspose(2, 1), nn.PReLU(), nn.LayerNorm())
                self.first, self.second = nn.Dense(2, prefix="fc_"), nn.Dense(2, in_units=3)
                self.tied = nn.Dense(2, params=self.second.params)
                self.cells = rnn.SequentialRNNCell()
                with self.cells.name_scope():
                    self.cells.add(rnn.LSTMCell(2))
                    self.cells.add(rnn.GRUCell(2))
                self.table, self.scale = nn.Embedding(3, 2), self.params.get("scale", shape=(0, 2))

    net = nn.Sequential("net_")
    with net.name_scope():
        net.add(Stage(), Stage())
    shapes = [f"{name} {parameter.shape}" for name, parameter in net.collect_params().items()]
    own = [net[1].name, net[1].prefix, net[1].tied.weight.name, *net[1].params, *net.collect_params(".*1_fc")]
    return shapes + own + list(net._collect_params_with_prefix())


@program
def inferred_shapes(mx):
    class Custom(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="custom_")
            deferred = {"allow_deferred_init": True}
            self.table = self.params.get("table", shape=(0, 0), **deferred)
            self.kernel = self.params.get("kernel", shape=(4, 0, 2), **deferred)
            self.gamma, self.beta = (self.params.get(name, shape=(0,), **deferred) for name in ("gamma", "beta"))
            self.mean, self.var = (self.params.get(x, shape=(0,), grad_req="null", **deferred) for x in ("mean", "var"))
            self.weight, self.bias = self.params.get("weight", **deferred), self.params.get("bias", shape=(2,))
            self.shift = self.params.get_constant("shift", [[1, 2]])

        def hybrid_forward(self, F, x, table, kernel, gamma, beta, mean, var, weight, bias, shift):
            x = F.Embedding(x, table, input_dim=5, output_dim=3)
            x = F.Convolution(x, kernel, kernel=(2,), num_filter=4, no_bias=True)
            x = F.BatchNorm(x, gamma, beta, mean, var, fix_gamma=False, name="fwd")
            return F.broadcast_add(F.FullyConnected(data=x, weight=weight, bias=bias, num_hidden=2), shift)

    return trained(mx, Custom(), mx.nd.array([[0, 4], [2, 3], [1, 1]]))


@program
def subclassed_layers(mx):
    nn = mx.gluon.nn

    class Normalised(nn.Dense):
        def hybrid_forward(self, F, x, weight, bias):
            return super().hybrid_forward(F, x, F.L2Normalization(weight), bias) * 2

    class Plain(nn.BatchNorm):
        def hybrid_forward(self, F, x, gamma, beta, running_mean, running_var):
            return F.BatchNorm(x, gamma, beta, running_mean, running_var, cudnn_off=True, **self._kwargs)

    net = nn.HybridSequential("net_")
    with net.name_scope():
        branches, frozen = mx.gluon.contrib.nn.HybridConcurrent(axis=1), nn.BatchNorm()
        branches.add(mx.gluon.contrib.nn.Identity(), nn.HybridLambda(lambda F, x: x > 0), nn.HybridLambda("tanh"))
        frozen._kwargs["use_global_stats"] = True
        net.add(branches, nn.GroupNorm(2), Plain(), frozen, Normalised(3, "tanh", in_units=24))
    return trained(mx, net, mx.nd.array(values(4, 2, 2, 2)))


@program
def cells(mx):
    rnn = mx.gluon.rnn

    class Leaky(rnn.HybridRecurrentCell):
        def state_info(self, batch_size=0):
            return [{"shape": (batch_size, 3), "__layout__": "NC"}]

        def hybrid_forward(self, F, x, states):
            new = F.broadcast_mul(states[0], x.mean(axis=0, exclude=True, keepdims=True) > 0) + x
            return new, [new]

    class Unrolled(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="net_")
            with self.name_scope():
                self.stack = rnn.HybridSequentialRNNCell()
                for cell in (rnn.LSTMCell(3), rnn.ResidualCell(rnn.GRUCell(3)), Leaky()):
                    self.stack.add(cell)

        def hybrid_forward(self, F, x):
            start = self.stack.begin_state(batch_size=2, func=F.zeros)
            outputs, states = self.stack.unroll(4, x, start, merge_outputs=True)
            return F.broadcast_add(outputs, states[0].expand_dims(1))

    return trained(mx, Unrolled(), mx.nd.array(values(2, 4, 5)))


@program
def losses(mx):
    class Halved(mx.gluon.loss.Loss):
        def __init__(self):
            super().__init__(0.5, 0)

        def hybrid_forward(self, F, pred, label, sample_weight=None):
            errors = F.abs(pred - mx.gluon.loss._reshape_like(F, label, pred))
            return F.mean(mx.gluon.loss._apply_weighting(F, errors, self._weight, sample_weight), 0, exclude=True)

    pred, label, weights = mx.nd.array(values(3, 2)), mx.nd.array(values(6)), mx.nd.array([[1], [2], [0]])
    classes = mx.gluon.loss.SoftmaxCrossEntropyLoss()(pred, mx.nd.array([0, 1, 1]))
    return [Halved()(pred, label, weights), mx.gluon.loss.L2Loss()(pred, label), classes, classes.mean()]


@program
def optimizers(mx):
    @mx.optimizer.Optimizer.register
    class Signs(mx.optimizer.Optimizer):
        def create_state(self, index, weight):
            return mx.nd.zeros(weight.shape, weight.context)

        def update(self, index, weight, grad, state):
            self._update_count(index)
            state += grad > 0
            weight[:] -= self._get_lr(index) * state

    found = []
    every = {"wd": 0.1, "clip_gradient": 0.8}
    for name, settings in [
        *((name, {}) for name in "sgd nag adam adagrad adadelta rmsprop ftrl adamax nadam signs".split()),  # noqa: SIM905
        *((name, {"wd": 0.1}) for name in ("adam", "rmsprop", "adamax")),
        *((name, every) for name in ("adagrad", "adadelta", "ftrl", "adam", "rmsprop", "adamax", "nadam")),
        ("sgd", {"momentum": 0.9, **every}),
        ("nag", {"momentum": 0.9, "clip_gradient": 0.8}),
        ("adagrad", {"eps": 0.1}),
        ("rmsprop", {"gamma1": 0.5, "gamma2": 0.7, "epsilon": 0.1}),
        ("rmsprop", {"gamma1": 0.5, "gamma2": 0.7, "centered": True}),
    ]:
        weight = mx.gluon.Parameter("weight", shape=(5,))
        weight.initialize(mx.init.Constant(mx.nd.array(values(5))))
        trainer = mx.gluon.Trainer([weight], name, settings)
        for step in range(4):
            with mx.autograd.record():
                loss = (weight.data() - step / 3).square().sum()
            loss.backward()
            trainer.step(2)
        found.append(weight.data() - mx.nd.array(values(5)))
    return found


@program
def metrics(mx):
    batches = [
        (mx.nd.array(labels), mx.nd.array(values(len(labels), 2)).softmax()) for labels in ([0, 1, 1], [1, 0] * 3)
    ]
    found = []
    for metric in [
        *map(mx.metric.create, ("acc", "ce", "nll_loss", "f1", "mcc", "pcc", "loss", ["acc", "f1"])),
        mx.metric.F1(average="micro"),
        mx.metric.Perplexity(None),
        mx.metric.create(lambda label, pred: float(label.sum()), name="own"),
    ]:
        for label, pred in batches:
            metric.update([label], [pred])
        found += [part for name, value in metric.get_name_value() for part in (name, numpy.float32(value))]
    for metric in map(mx.metric.create, ("mae", "mse", "rmse", "pearsonr")):
        for label, pred in batches:
            metric.update(label, pred[:, 0])
        found += [metric.get()[0], numpy.float32(metric.get()[1])]
    return found


@program
def custom_gradients(mx):
    class Scaled(mx.operator.CustomOp):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] * in_data[1] * self.factor + is_train)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], mx.nd.array(out_grad[0].asnumpy() * 7))
            self.assign(in_grad[1], req[1], out_data[0])

    @mx.operator.register("scaled")
    class Description(mx.operator.CustomOpProp):
        def __init__(self, factor):
            super().__init__(need_top_grad=True)
            self.factor = float(factor)

        def list_arguments(self):
            return ["data", "other"]

        def create_operator(self, ctx, shapes, dtypes):
            return Scaled(self.factor)

    class Step(mx.autograd.Function):
        def forward(self, x):
            self.save_for_backward(x > 0)
            return self.saved_tensors[0] * 2

        def backward(self, head):
            return head * self.saved_tensors[0].sum(axis=0, exclude=True, keepdims=True)

    x, other = mx.nd.array(values(2, 3)), mx.nd.ones((2, 3))
    x.attach_grad()
    other.attach_grad()
    with mx.autograd.record():
        y = mx.nd.Custom(x, other, factor=3, op_type="scaled") + Step()(x) + x**3
        (slope,) = mx.autograd.grad(x**2, [x], retain_graph=True)
    mx.autograd.backward([y], [mx.nd.array(values(3, 2)).T])
    return [y, slope, x.grad, other.grad]


@program
def writes(mx):
    x = mx.nd.array(values(3, 4))
    rows, column, turned, flat, cut = x[1:], x[:, 1], x.T, x.reshape(-1), mx.nd.slice_axis(x, 0, 0, 1)
    for at, part in enumerate([rows, column, turned, flat, cut, x.expand_dims(0), x[2], x.flatten()]):
        part += 10**at / 1000
    x[0, 1:3], x[mx.nd.array([2])] = 5, mx.nd.ones((1, 4))
    counts = mx.nd.array([7, -7], dtype="int32")
    counts /= 2
    mx.nd.sqrt(mx.nd.ones((4,)) * 4, out=x[1])
    return [x, column, counts, repr(counts), repr(x.dtype), repr(x.sum().asscalar().dtype), str(x.context)]


@program
def initializers(mx):
    @mx.init.register
    class Steps(mx.init.Initializer):
        def _init_weight(self, name, arr):
            arr[:] = mx.nd.arange(arr.size).reshape(arr.shape)
            arr *= arr.abs() >= 2

    net = mx.gluon.nn.Dense(2, in_units=3)
    net.collect_params().initialize(Steps(), ctx=[mx.cpu(0), mx.cpu(1)])
    parts = mx.gluon.utils.split_and_load(values(4, 3), [mx.cpu(0), mx.cpu(1)])
    return [*net.weight.list_data(), *map(net, parts), *(str(net(part).context) for part in parts)]


@program
def loaders(mx):
    data = mx.gluon.data
    pairs = data.ArrayDataset(mx.nd.array(values(5, 2)), mx.nd.arange(5), numpy.arange(5.0), list(range(5)))
    found = [field for batch in data.DataLoader(pairs.transform_first(lambda x: x > 0), 3) for field in batch]
    steps = data.vision.transforms
    pixels = mx.nd.array(abs(values(4, 6, 3)) * 255, dtype="uint8")
    found.append(steps.Compose([steps.CenterCrop(4), steps.ToTensor(), steps.Normalize(0.5, 2)])(pixels))
    batches = mx.io.NDArrayIter(values(5, 2), numpy.arange(5), 2)
    return (
        found + [x for batch in batches for x in (*batch.data, str(batch.pad))] + [str(tuple(batches.provide_data[0]))]
    )


@program
def images(mx):
    image, pixels = mx.image, mx.nd.array(abs(values(6, 8, 3)) * 255)
    centre, box = image.center_crop(pixels, (4, 2))
    found = [centre, str(box), image.imresize(pixels, 4, 5), image.resize_short(pixels, 3, 1)]
    found += [image.fixed_crop(pixels, 1, 2, 3, 4, (6, 8), 0), str(image.scale_down((640, 480), (720, 120)))]
    found += [image.copyMakeBorder(pixels, 1, 2, 0, 3, type=kind) for kind in range(5)]
    return [*found, image.color_normalize(pixels, mx.nd.array([1, 2, 3]), mx.nd.array([2, 4, 8]))]


@program
def numpy_in_version_1(mx):
    np, npx = mx.np, mx.npx

    class Mixed(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="mixed_")
            self.weight = self.params.get("weight", shape=(2, -1), allow_deferred_init=True)

        def hybrid_forward(self, F, x, weight):
            return F.np.tanh(F.npx.fully_connected(x, weight, num_hidden=2, no_bias=True)).sum()

    npx.set_np()
    try:
        net, x = Mixed(), np.array(values(3, 4))
        net.initialize(mx.init.One())
        net.hybridize()
        anchors = npx.multibox_prior(np.ones((1, 1, 2, 3)), sizes=[0.5], ratios=[1, 2])
        pooled = npx.roi_pooling(
            x.reshape(1, 1, 3, 4), np.array([[0, 0, 0, 2, 2]]), pooled_size=(2, 2), spatial_scale=1
        )
        kinds = [type(y).__name__ for y in (net(x), net.weight.data(), net.weight.grad())]
        return [net(x), anchors, pooled, np.array(numpy.arange(3)), np.array(numpy.ones(2)), np.array([1]), *kinds]
    finally:
        npx.reset_np()


@program
def reductions_of_losses(mx):
    loss, found = mx.gluon.loss, []
    x, y, deep = mx.nd.array(values(3, 4)), mx.nd.array(abs(values(3, 4))[::-1]), mx.nd.array(values(2, 3, 4))
    mask, labels = mx.nd.array([[2], [0], [1]]), mx.nd.array([[0, 255, 2, 1], [-1, 1, 1, 0]])
    for block, inputs in [
        (loss.KLDivLoss(), (x, y)),
        (loss.KLDivLoss(False, weight=3, batch_axis=1), (deep, deep.abs(), mask)),
        (loss.SDMLLoss(), (x, y)),
        (loss.PoissonNLLLoss(weight=2), (x, y, mask)),
        (loss.CosineEmbeddingLoss(2, margin=0.1), (x, y, mx.nd.array([1, -1, 1]), mask)),
        (loss.SoftmaxCELoss(), (x, mx.nd.array([0, -1, 3]), mask)),
        (loss.SoftmaxCELoss(from_logits=True), (x, mx.nd.array([[0], [9], [3]], dtype="int32"), mask)),
        (loss.SoftmaxCrossEntropyLoss(1), (deep, labels, ((labels >= 0) * (labels < 3)).expand_dims(1))),
    ]:
        for hybridizes in (False, not isinstance(block, loss.SDMLLoss)):
            block.hybridize(hybridizes)
            inputs[0].attach_grad()
            with mx.autograd.record():
                result = block(*inputs)
            result.backward()
            found += [result, inputs[0].grad.copy()]
    return found


@program
def rates_beside_schedules(mx):
    kinds, found = mx.lr_scheduler, []
    for name in ("sgd", "nag", "adam", "adagrad", "rmsprop", "adamax", "nadam", "ftrl"):
        for given in ({}, {"learning_rate": 0.3}):
            for schedule in (
                kinds.FactorScheduler(2, 0.5, base_lr=0.7, warmup_steps=2),
                kinds.MultiFactorScheduler([3, 5], 0.5, base_lr=0.7),
                kinds.PolyScheduler(6, 0.7, warmup_steps=2),
                kinds.CosineScheduler(6, 0.7, 0.1),
            ):
                mx.optimizer.create(name, lr_scheduler=schedule, **given)
                found.append([schedule(step) for step in range(1, 8)])
    return [numpy.log(numpy.array(found) + 1e-9)]


@program
def slices_that_happen_to_be_contiguous(mx):
    found, at = [], numpy.s_
    for key in (at[1:2, 1:3], at[:, 0:4], at[1:2, 2], at[::3], at[:, None], at[:1, ::2], at[:, 1:3], at[::-1]):
        x = mx.nd.array(values(3, 4))
        x[key][:] = 0
        found.append(x)
    return found


@program
def ties_with_numbers(mx):
    x = mx.nd.array([-1, 0, 1])
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.maximum(0, x) + 2 * mx.nd.minimum(0, x) + 4 * mx.nd.maximum(x, 0)
    y.backward()
    return [y, x.grad]


@program
def initializers_called_by_name(mx):
    found = []
    for name in ("fc_weight", "fc_bias", "bn_gamma", "bn_beta", "bn_moving_mean", "bn_moving_var"):
        found.append(mx.nd.full(2, 5))
        mx.init.Constant(3)(name if "moving" in name else mx.init.InitDesc(name), found[-1])
    return found


@program
def borders_and_metrics_of_functions(mx):
    pixels, metric = mx.nd.array(values(2, 2, 3)), mx.metric.np(lambda label, pred: abs(label - pred).mean(), "gap")
    metric.update([pixels], [2 * pixels])
    borders = [mx.image.copyMakeBorder(pixels, 1, 0, 0, 1, **fill) for fill in ({"value": 3}, {"values": (1, 2, 3)})]
    return [*borders, metric.get()[0], float(metric.get()[1])]
