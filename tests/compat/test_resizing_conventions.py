"""The alias resizes as OpenCV does, where Glueball follows Pillow."""

import pickle

import numpy
import pytest

from glueball.gluon.data.vision import transforms as own

ROW = numpy.float32([0, 0, 0, 9, 3, 0]).reshape(1, 6, 1).repeat(6, 0)


@pytest.mark.parametrize("alias", ["mx", "mx2"])
@pytest.mark.parametrize(("interpolation", "expected"), [(0, [0, 9]), (1, [0, 3]), (2, [0, 3]), (4, [0, 3])])
def test_the_alias_reads_single_pixels(request, alias, interpolation, expected):
    mx = request.getfixturevalue(alias)
    steps, image = mx.gluon.data.vision.transforms, (mx.nd if alias == "mx" else mx.np).array(ROW)
    arguments = {"Resize": ((2, 2), True), "CropResize": (0, 0, 6, 6, 2), "RandomResizedCrop": (2, (1, 1), (1, 1))}
    blocks = [getattr(steps, name)(*given, interpolation) for name, given in arguments.items()]
    blocks[0].hybridize()
    results = [pickle.loads(pickle.dumps(block))(image) for block in blocks]
    legacy = mx.nd.array(ROW)
    results += [mx.image.imresize(legacy, 2, 2, interpolation), mx.nd.image.resize(legacy, 2, interp=interpolation)]
    for result in results:
        numpy.testing.assert_allclose(result.asnumpy()[0].ravel(), expected, atol=1e-5)
    assert not numpy.allclose(own.Resize(2, False, interpolation)(ROW).asnumpy()[0].ravel(), expected, atol=0.1)


def test_the_alias_enlarges_crops_from_the_leading_edge(mx2):
    steps, image = mx2.gluon.data.vision.transforms, mx2.np.arange(3).reshape(1, 3, 1).repeat(3, 0)
    for name in ("CenterCrop", "RandomCrop"):
        assert getattr(steps, name)(4, interpolation=0)(image)[0, :, 0].tolist() == [0, 0, 1, 2]
        assert getattr(own, name)(4, interpolation=0)(image)[0, :, 0].tolist() == [0, 1, 1, 2]
