"""What ordinary mistakes lead to."""

import traceback

import pytest

from glueball import autograd, gluon, np, npx
from glueball.gluon import nn


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_refused_first_input_does_not_decide_the_shape(hybridize):
    layer = nn.Conv2D(4, 3)
    layer.initialize()
    layer.hybridize(hybridize)
    with pytest.raises(ValueError, match=r"Conv2D.*\(2, 28, 28, 1\) has its channels on axis 1"):
        layer(np.ones((2, 28, 28, 1)))
    assert layer(np.ones((2, 1, 28, 28))).shape == (2, 4, 26, 26)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (
            lambda: gluon.Trainer([gluon.Parameter()], "sgd", {"lr": 0.1}),
            "SGD has no setting 'lr'.*learning_rate, momentum.*wd",
        ),
        (
            lambda: gluon.Trainer([gluon.Parameter()], "adam", {"momentum": 0.5}),
            "Adam has no setting 'momentum'.*beta1",
        ),
        (lambda: gluon.Trainer([gluon.Parameter()], "sgd", 0.1), "optimizer_params must be a dict.*not 0.1"),
        (lambda: nn.HybridSequential(nn.Flatten()), "HybridSequential.*add"),
    ],
)
def test_wrong_arguments_name_the_remedy(mistake, message):
    with pytest.raises(TypeError, match=message):
        mistake()


def test_backward_after_the_first_update_names_the_optimizer():
    layer, x = nn.Dense(1), np.ones((1, 2))
    layer.initialize()
    x.attach_grad()
    with autograd.record():
        y = layer(x)
    y.backward(retain_graph=True)
    gluon.Trainer(layer.collect_params(), "sgd").step(1)
    with pytest.raises(RuntimeError, match="overwritten by the optimizer's update"):
        y.backward()


def test_a_traceback_holds_no_view_of_freed_memory():
    with pytest.raises(IndexError, match="label 7") as caught:
        gluon.loss.SoftmaxCrossEntropyLoss(from_logits=True)(np.zeros((3, 4)), np.full(3, 7))
    *_, (innermost, _) = traceback.walk_tb(caught.value.__traceback__)
    assert innermost.f_code.co_name == "_label_mask"
    assert innermost.f_locals == {}


@pytest.mark.parametrize(
    "loss", [gluon.loss.L2Loss(), gluon.loss.SigmoidBCELoss(), gluon.loss.SoftmaxCELoss(sparse_label=False)]
)
def test_labels_in_another_layout_are_not_reshaped(loss, hybridize):
    loss.hybridize(hybridize)
    with pytest.raises(ValueError, match=r"labels of shape \(2, 4, 4, 3\) .* in another order"):
        loss(np.ones((2, 3, 4, 4)), np.ones((2, 4, 4, 3)))
    assert loss(np.ones((2, 16)), np.ones((2, 4, 4))).shape == (2,)
    assert loss(np.ones((2, 1, 4)), np.ones((2, 4, 1))).shape == (2,)


def test_a_transformer_does_not_broadcast_one_feature(hybridize):
    layer = nn.TransformerEncoderLayer(4, 2, 8)
    layer.initialize()
    layer.hybridize(hybridize)
    with pytest.raises(ValueError, match=r"as many features as units, 4, not shape \(2, 3, 1\)"):
        layer(np.ones((2, 3, 1)))


def test_the_remedy_for_an_additive_mask_does_not_invert_it():
    layer = nn.MultiHeadAttention(4, 2)
    layer.initialize()
    with pytest.raises(TypeError, match="added to the scores as `bias=`"):
        layer(np.ones((1, 2, 4)), mask=np.array([[[0, -np.inf], [0, 0]]]))


def test_an_image_becomes_a_tensor_only_once():
    to_tensor = gluon.data.vision.transforms.ToTensor()
    with pytest.raises(ValueError, match=r"\(3, 8, 9\) seems to have its channels first"):
        to_tensor(to_tensor(np.ones((8, 9, 3), "uint8")))


def test_mxnets_tuning_arguments_change_nothing():
    x, offset, weight = np.arange(4).reshape(1, 1, 2, 2), np.zeros((1, 2, 2, 2)), np.ones((1, 1, 1, 1))
    assert npx.pooling(x, (2, 2), cudnn_off=True).item() == 3
    assert np.array_equal(npx.deformable_convolution(x, offset, weight, workspace=8, layout="NCHW"), x)
    assert np.array_equal(npx.modulated_deformable_convolution(x, offset, x, weight, workspace=8, im2col_step=1), x * x)
    with pytest.raises(ValueError, match="layout must be 'NCHW', not 'NHWC'"):
        npx.deformable_convolution(x, offset, weight, layout="NHWC")
