"""A setting takes effect or raises, and no private name of ours can meet a subclass's."""

import inspect
import re

import pytest

from glueball import autograd, gluon, init, np, optimizer
from glueball.gluon import loss, metric, nn, rnn
from glueball.gluon.data import DataLoader
from glueball.gluon.data.vision import transforms
from glueball.gluon.model_zoo import vision

X = np.array([[-2, 1], [3, -4]])


@pytest.mark.parametrize(
    ("kind", "name", "old", "new", "others"),
    [
        (nn.Dropout, "rate", 1, 0, ()),
        (nn.Activation, "activation", "relu", "tanh", ()),
        (nn.LeakyReLU, "alpha", 0.1, 0.5, ()),
        (nn.ELU, "alpha", 1, 2, ()),
        (nn.GELU, "approximation", "erf", "tanh", ()),
        (nn.Swish, "beta", 1, 2, ()),
        (loss.L2Loss, "weight", 1, 3, (-X,)),
        (loss.L1Loss, "batch_axis", 0, 1, (-X,)),
        (loss.HuberLoss, "rho", 1, 3, (-X,)),
        (loss.HingeLoss, "margin", 1, 3, (np.sign(X),)),
        (loss.SoftmaxCELoss, "axis", 1, 0, (np.array([0, 1]),)),
    ],
)
def test_an_assigned_setting_takes_effect(kind, name, old, new, others, hybridize):
    block = kind(**{name: old})
    block.hybridize(hybridize, strict=True)
    with autograd.train_mode():
        before = block(X, *others).tolist()
        setattr(block, name, new)
        assert before != block(X, *others).tolist() == kind(**{name: new})(X, *others).tolist()


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: nn.Dense(2), "units activation use_bias flatten out_features weight_initializer"),
        (lambda: nn.Conv2D(2, 3), "strides stride padding dilation kernel_size groups"),
        (lambda: nn.MaxPool2D(), "pool_size ceil_mode"),
        (lambda: nn.Dropout(0.5), "p _rate"),
        (nn.BatchNorm, "axis scale track_running_stats _use_global_stats"),
        (lambda: nn.GroupNorm(2), "num_groups"),
        (lambda: nn.MultiHeadAttention(4, 2), "num_heads"),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8), "causal epsilon"),
        (lambda: transforms.Resize(4), "size interpolation"),
        (transforms.Normalize, "mean std"),
        (lambda: nn.EmbeddingBag(2, 2), "mode sparse_grad padding_idx"),
        (lambda: rnn.LSTM(2), "dropout layout bidirectional batch_first"),
        (lambda: rnn.GRUCell(2), "hidden_size activation"),
        (loss.CTCLoss, "layout"),
        (loss.SoftmaxCELoss, "reduction ignore_index"),
        (init.MSRAPrelu, "slope"),
        (vision.AlexNet, "classes"),
    ],
)
def test_a_fixed_setting_is_refused(make, names):
    made = make()
    for name in names.split():
        with pytest.raises(AttributeError, match=f"assigning '{name}' would have no effect"):
            setattr(made, name, 1)
    made.note = "any other name is free"


def test_a_subclass_may_keep_its_own_copy_of_a_setting():
    class Halved(nn.Dense):
        def __init__(self, units):
            super().__init__(units // 2)
            self.units = units

    assert Halved(4).units == 4


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Dense(784, 10), r"write Dense\(10, in_units=784\)"),
        (lambda: nn.Dense(10, "relu", 784), "use_bias must be True or False"),
        (lambda: nn.Conv2D(3, 64, 3), r"write Conv2D\(64, 3, in_channels=3\)"),
        (lambda: nn.Conv2DTranspose(64, 32, 4, 2, 1), r"Conv2DTranspose\(32, 4, in_channels=64\)"),
        (lambda: nn.Conv3D(1, 16, 3, padding=1), "kernel would be 16 wide"),
        (lambda: nn.Dropout(0.5, True), "axes that share a draw"),
        (lambda: nn.PReLU(64), "in_channels by name"),
        (lambda: rnn.LSTM(10, 20), r"write LSTM\(20, input_size=10\)"),
        (lambda: rnn.GRUCell(10, 20), "input_size is passed by name"),
        (lambda: rnn.LSTM(2, state_clip_nan=True), "state_clip_min"),
        (lambda: loss.SoftmaxCELoss(np.ones(3)), "axis must be an integer"),
        (lambda: loss.KLDivLoss("batchmean"), "from_logits must be True or False"),
        (lambda: init.One(value=3), "One has no settings"),
    ],
)
def test_an_argument_in_the_wrong_place_is_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_unusual_but_real_sizes_are_accepted():
    wide = [nn.Conv2D(768, 16, 16), nn.Conv2DTranspose(21, 64, 32), nn.Conv2D(3, kernel_size=64, strides=3)]
    assert [layer.weight.shape[-1] for layer in wide] == [16, 64, 64]
    assert rnn.GRU(2, num_layers=20).state_info()[0]["shape"][0] == 20


def private_names(owner):
    return {name for name in dir(owner) if name.startswith("_") and "__" not in name}


def test_no_private_name_is_added_to_those_of_a_block():
    classes = [x for module in (nn, rnn, loss, metric, init, vision) for x in vars(module).values()]
    instances = [nn.Dense(1), nn.Conv2D(1, 1), nn.AvgPool1D(), nn.DeformableConvolution(1), nn.Lambda("exp")]
    instances += [rnn.LSTM(1), rnn.Conv1DGRUCell((1, 3), 1, 1, 1), rnn.ZoneoutCell(rnn.LSTMPCell(2, 1))]
    instances += [loss.CTCLoss(), metric.F1(), metric.MCC(), metric.PearsonCorrelation(), init.Xavier()]
    allowed = private_names(gluon.HybridBlock()) | {"_init_weight"}
    for owner in [*filter(inspect.isclass, classes), *instances, gluon.SymbolBlock]:
        if not re.search("Norm|Attention|Transformer|Cache|PackedTokens", repr(owner)):
            assert private_names(owner) <= allowed, owner


def test_an_optimizer_refuses_another_rules_setting():
    adam, sgd = optimizer.Adam(), optimizer.SGD()
    adam.beta1 = sgd.momentum = 0.5
    for made, name in [(adam, "momentum"), (sgd, "beta1")]:
        with pytest.raises(AttributeError, match="its rule has no such setting"):
            setattr(made, name, 0.5)


def test_a_rate_beside_a_schedule_and_a_loaders_settings_are_refused():
    with pytest.raises(AttributeError, match="lr_scheduler decides it"):
        optimizer.SGD(lr_scheduler=lambda update: 0.1).lr = 1
    with pytest.raises(AttributeError, match="make a new DataLoader"):
        DataLoader([1, 2], 1).batch_size = 2
