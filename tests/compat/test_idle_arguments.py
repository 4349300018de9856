"""MXNet's arguments that the alias accepts and drops."""

import pickle

import pytest

import glueball
from alias_removal import uninstall


@pytest.fixture(params=["mx", "mx2"])
def alias(request):
    return request.getfixturevalue(request.param)


def dense(mx):
    net = mx.gluon.nn.Dense(1, in_units=2)
    net.initialize("ones")
    return net


def test_a_trainer_takes_the_settings_of_a_kvstore(alias):
    net, rate = dense(alias), {"learning_rate": 1}
    for args, kwargs in [(("local", None, True), {}), ((), {"compression_params": None, "update_on_kvstore": False})]:
        trainer = alias.gluon.Trainer(net.collect_params(), "sgd", rate, *args, **kwargs)
        with alias.autograd.record():
            loss = net(alias.np.ones((1, 2)))
        loss.backward()
        trainer.step(1)
    assert net.weight.data().asnumpy().tolist() == [[-1, -1]]
    for args, kwargs in [(("local", {"type": "2bit"}), {}), ((), {"compression_params": {"type": "2bit"}})]:
        with pytest.raises(NotImplementedError, match="never compressed"):
            alias.gluon.Trainer(net.collect_params(), "sgd", rate, *args, **kwargs)


def test_export_takes_remove_amp_cast(alias, tmp_path):
    net, x = dense(alias), alias.np.ones((3, 2))
    assert net.export(tmp_path / "a", 1, False, inputs=[x])[1].endswith("a-0001.params")
    assert net.export(tmp_path / "b", remove_amp_cast=False, inputs=[x])[1].endswith("b-0000.params")
    with pytest.raises(TypeError, match="at most 4 positional arguments, but got 5"):
        net.export(tmp_path / "c", 0, True, [x])
    with pytest.raises(TypeError, match="remove_amp_casts"):
        net.export(tmp_path / "c", remove_amp_casts=True)


def test_a_loader_takes_try_nopython(alias):
    make, rest = alias.gluon.data.DataLoader, (False, None, None, None, None, 0, False, 0, None, False, 120, True)
    for loader in (make([1, 2, 3], 2, try_nopython=False), make([1, 2, 3], 2, *rest)):
        assert [batch.asnumpy().tolist() for batch in loader] == [[1, 2], [3]]


@pytest.mark.parametrize(("name", "args"), [("Stack", ()), ("Pad", (0, "int32", 2)), ("Append", (False, 0))])
def test_batchify_takes_use_shared_mem(mx2, name, args):
    kind = getattr(mx2.gluon.data.batchify, name)
    for batchify in (kind(*args, True), kind(*args, use_shared_mem=True)):
        assert [row.tolist() for row in batchify([[1, 2], [3, 4]])] == [[1, 2], [3, 4]]


@pytest.mark.parametrize("hybridizes", [False, True])
def test_control_flow_takes_a_name(alias, hybridizes):
    npx = alias.npx

    class Looping(alias.gluon.HybridBlock):
        def forward(self, x):
            x = npx.foreach(lambda row, total: (row + total, row + total), x, x[0] * 0, name="sums")[0]
            x = npx.while_loop(lambda y: y.max() > 1, lambda y: (None, y / 2), x, 5, "halving")[1]
            return npx.cond(x.sum() > 1, lambda y: y, lambda y: -y, x, name="sign")

    block = Looping()
    block.hybridize(hybridizes, strict=True)
    assert block(alias.np.array([1, 3])).tolist() == [0.25, 1]
    assert block(alias.np.array([0, 4])).tolist() == [0, -1]


def test_a_seed_takes_a_device(alias):
    glueball.random.seed(3)
    expected = glueball.np.random.uniform().item()
    for seed in (alias.random.seed, alias.np.random.seed, alias.npx.seed, alias.npx.random.seed):
        for args, kwargs in [((alias.cpu(),), {}), ((), {"ctx": "all"}), ((), {"device": alias.cpu(1)})]:
            pickle.loads(pickle.dumps(seed))(3, *args, **kwargs)
            assert alias.np.random.uniform().item() == expected


def test_the_switches_of_the_semantics(alias):
    npx = alias.npx
    npx.set_np()
    assert (npx.is_np_array(), npx.is_np_shape()) == (True, True)
    npx.reset_np()
    assert (npx.is_np_array(), npx.is_np_shape(), npx.use_np(npx.is_np_array)()) == (False, False, True)


def test_uninstalling_restores_the_classes():
    kinds = (glueball.gluon.Block, glueball.gluon.Trainer, glueball.gluon.data.batchify.Stack)
    before = [dict(vars(kind)) for kind in kinds]
    glueball.compat.install("2.0")
    uninstall()
    assert [dict(vars(kind)) for kind in kinds] == before
