"""The vision transforms, against NumPy, Pillow and the standard library."""

import colorsys
import copy
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import glueball as mx
from glueball import gluon, np
from glueball.gluon.data.vision import transforms as T

IMAGE = numpy.random.default_rng(0).integers(0, 256, (6, 8, 3), numpy.uint8)
REAL = IMAGE.astype("float32")
LUMA = numpy.array([0.299, 0.587, 0.114])


def run(transform, image=IMAGE):
    return transform(np.array(image)).asnumpy()


def test_the_usual_pipeline_passes_the_label_through(hybridize):
    pipeline = T.HybridCompose([T.CenterCrop((4, 2)), T.ToTensor(), T.Normalize((0.1, 0.2, 0.3), 0.5)])
    pipeline.hybridize(hybridize, strict=True)
    image, label = pipeline(np.array(IMAGE), np.array(7))
    expected = ((REAL[2:4, 2:6] / 255 - numpy.float32([0.1, 0.2, 0.3])) * 2).transpose(2, 0, 1)
    assert_allclose(image.asnumpy(), expected, atol=1e-6, strict=True)
    assert label == 7


def test_compose_takes_plain_functions_and_host_arrays():
    pipeline = T.Compose([T.Cast("float64"), lambda x: x + 1, T.CropResize(1, 2, 3, 4)])
    assert_array_equal(pipeline(IMAGE).asnumpy(), IMAGE[2:6, 1:4] + 1.0, strict=True)


@pytest.mark.parametrize(
    ("interpolation", "method", "size"),
    [(0, Image.NEAREST, (16, 18)), (1, Image.BILINEAR, (13, 11)), (3, Image.BOX, (4, 2))],
)
def test_resizing_agrees_with_pillow_and_rounds_pixels(interpolation, method, size):
    expected = numpy.dstack([Image.fromarray(REAL[..., c]).resize(size, method) for c in range(3)])
    resize = T.Resize(size, interpolation=interpolation)
    assert_allclose(run(resize, REAL), expected, atol=1e-3, strict=True)
    assert run(resize).dtype == "uint8"
    assert_allclose(run(resize, [IMAGE, IMAGE] * numpy.uint8(1))[1], expected, atol=0.501)


FILTERS = {0: Image.NEAREST, 1: Image.BILINEAR, 2: Image.BICUBIC, 4: Image.LANCZOS}
PHOTO = numpy.random.default_rng(1).uniform(0, 255, (30, 70, 1)).astype("float32")


def by_pillow(image, size, interpolation=1):
    return numpy.asarray(Image.fromarray(image[..., 0]).resize(size, FILTERS[interpolation]))[..., None]


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (21, 9), (35, 15), (69, 31), (70, 4), (200, 11)])
@pytest.mark.parametrize("interpolation", FILTERS)
def test_every_filter_shrinks_and_enlarges_as_pillow_s(device, interpolation, size):
    result = run(T.Resize(size, interpolation=interpolation), PHOTO)
    assert_allclose(result, by_pillow(PHOTO, size, interpolation), atol=1e-3, strict=True)


@pytest.mark.parametrize(
    ("transform", "part"),
    [
        (T.Resize(6), PHOTO),
        (T.CropResize(5, 2, 50, 20, 6), PHOTO[2:22, 5:55]),
        (T.RandomResizedCrop(6, (2, 3), (1, 1)), PHOTO[:, 20:50]),
    ],
)
def test_shrinking_is_antialiased_by_default(transform, part, hybridize):
    transform.hybridize(hybridize, strict=True)
    assert_allclose(run(transform, PHOTO), by_pillow(part, (6, 6)), atol=1e-3)


def test_whole_numbers_survive_resizing():
    labels = numpy.arange(2**40, 2**40 + 6).reshape(1, 6, 1)
    assert run(T.Resize((2, 1), interpolation=0), labels).ravel().tolist() == [2**40 + 1, 2**40 + 4]
    assert run(T.Resize((2, 1), interpolation=3), labels).ravel().tolist() == [2**40 + 1, 2**40 + 4]


@pytest.mark.parametrize("white", [numpy.uint8(255), numpy.uint16(65535), True])
def test_white_becomes_one_in_every_dtype(white):
    assert run(T.ToTensor(), numpy.full((1, 1, 1), white)).item() == 1
    assert run(T.Compose([T.RandomGray(1), T.ToTensor()]), numpy.full((1, 1, 1), white)).item() == pytest.approx(1)


@pytest.mark.parametrize("interpolation", [2, 4])
def test_overshoot_saturates(interpolation):
    edge = numpy.repeat(numpy.uint8([0, 255]), 4).reshape(1, 8, 1)
    resize = T.Resize((21, 1), interpolation=interpolation)
    real = run(resize, edge.astype("float32"))
    assert real.min() < -5
    assert_array_equal(run(resize, edge), real.round().clip(0, 255))


def test_keep_ratio_sets_the_shorter_side():
    assert run(T.Resize(9, keep_ratio=True)).shape == (9, 12, 3)
    assert run(T.Resize(4, keep_ratio=True), IMAGE.swapaxes(0, 1)).shape == (5, 4, 3)


def test_a_crop_larger_than_the_image_enlarges_its_middle():
    assert_array_equal(run(T.CenterCrop(12, 0)), IMAGE[:, 1:7].repeat(2, 0).repeat(2, 1))


def test_random_crop_reaches_every_place_in_the_padded_image():
    padded = numpy.pad(IMAGE, ((1, 1), (1, 1), (0, 0)), constant_values=9)
    boxes = {padded[i : i + 6, j : j + 9].tobytes() for i in range(3) for j in range(2)}
    crop = T.RandomCrop((9, 6), pad=1, pad_value=9)
    assert {run(crop).tobytes() for _ in range(80)} == boxes


def test_random_resized_crop_keeps_to_its_ranges():
    places = numpy.indices((100, 120), "float32").transpose(1, 2, 0)
    crop = T.RandomResizedCrop(128, (0.2, 0.5), (0.5, 1), 0)
    heights, widths = numpy.array([numpy.ptp(run(crop, places), (0, 1)) + 1 for _ in range(60)]).T
    for values, least, most in ((heights * widths / 12000, 0.2, 0.5), (widths / heights, 0.5, 1)):
        assert_allclose([values.min(), values.max()], [least, most], atol=0.04)
    assert_array_equal(run(T.RandomResizedCrop(6, (2, 3), (1, 1))), IMAGE[:, 1:7])


@pytest.mark.parametrize(
    ("transform", "changed"),
    [
        (T.RandomFlipLeftRight(0.25), REAL[:, ::-1]),
        (T.RandomFlipTopBottom(0.25), REAL[::-1]),
        (T.RandomGray(0.25), (REAL @ LUMA)[..., None]),
        (T.RandomApply([T.RandomFlipLeftRight(1), T.RandomFlipTopBottom(1)], 0.25), REAL[::-1, ::-1]),
        (T.HybridRandomApply(T.RandomFlipLeftRight(1), 0.25), REAL[:, ::-1]),
    ],
)
def test_chances(transform, changed):
    results = [run(transform, REAL) for _ in range(200)]
    count = sum(numpy.allclose(result, changed) for result in results)
    assert 30 < count < 70
    assert sum(numpy.array_equal(result, REAL) for result in results) == 200 - count


@pytest.mark.parametrize(
    ("kind", "neutral"),
    [(T.RandomBrightness, 0), (T.RandomContrast, (REAL @ LUMA).mean()), (T.RandomSaturation, (REAL @ LUMA)[..., None])],
)
def test_jitter_scales_the_distance_from_a_neutral_image(kind, neutral):
    factors, distance = [], REAL - neutral
    for _ in range(60):
        result = run(kind(0.4), REAL) - neutral
        factors.append((result * distance).sum() / (distance**2).sum())
        assert_allclose(result, distance * factors[-1], atol=1e-3)
    assert_allclose([min(factors), max(factors)], [0.6, 1.4], atol=0.05)


def test_hue_turns_every_pixel_alike():
    def hsv(image):
        return numpy.array([colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist()])

    turns = []
    for _ in range(40):
        change = hsv(run(T.RandomHue(0.2), REAL)) - hsv(REAL)
        change[:, 0] = (change[:, 0] + 0.5) % 1 - 0.5
        turns.append(change[0, 0])
        assert_allclose(change - [turns[-1], 0, 0], 0, atol=1e-4)
    assert_allclose([min(turns), max(turns)], [-0.2, 0.2], atol=0.03)


def test_lighting_adds_one_colour_of_the_published_spread():
    shifts = numpy.array([run(T.RandomLighting(0.1), REAL[:1, :2]) - REAL[:1, :2] for _ in range(300)])[:, 0]
    assert_allclose(shifts[:, 0], shifts[:, 1], atol=1e-4)
    assert_allclose(numpy.linalg.eigvalsh(numpy.cov(shifts[:, 0].T)) ** 0.5, [0.1148, 0.4794, 5.546], rtol=0.15)


def test_rotation():
    square = REAL[:, :6].transpose(2, 0, 1)
    assert_allclose(run(T.Rotate(90), square), numpy.rot90(square, axes=(1, 2)), atol=1e-3)
    assert_allclose(run(T.RandomRotation((180, 180)), square), square[:, ::-1, ::-1], atol=1e-3)
    assert_array_equal(run(T.RandomRotation((10, 20), rotate_with_proba=0), square), square)
    ones = numpy.ones((1, 20, 30), "float32")
    assert run(T.Rotate(30), ones)[0, 0, 0] == 0
    assert run(T.Rotate(30, zoom_in=True), ones).min() > 0.9
    growth = numpy.cos(numpy.pi / 6) + 1.5 * numpy.sin(numpy.pi / 6)
    assert_allclose(run(T.Rotate(30, zoom_out=True), ones).mean(), growth**-2, rtol=0.01)


@pytest.mark.parametrize(
    "transform",
    [
        T.RandomCrop(4, pad=1),
        T.RandomResizedCrop(4),
        T.RandomFlipLeftRight(),
        T.RandomColorJitter(0.3, 0.3, 0.3, 0.1),
        T.RandomLighting(0.1),
        T.RandomGray(),
        T.Resize((5, 3), interpolation=3),
        T.HybridRandomApply(T.RandomBrightness(0.5)),
        T.HybridCompose([T.ToTensor(), T.RandomRotation((-30, 30))]),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_seed_gives_the_same_images_hybridized_pickled_or_on_another_device(transform):
    def results(block, device):
        mx.random.seed(3)
        images = [block(np.array(IMAGE, device=device)) for _ in range(5)]
        assert {image.device for image in images} == {device}
        return [image.asnumpy() for image in images]

    hybridized = copy.deepcopy(transform)
    hybridized.hybridize(strict=True)
    expected = results(transform, mx.cpu())
    assert_array_equal(results(hybridized, mx.cpu()), expected)
    assert_array_equal(results(pickle.loads(pickle.dumps(transform)), mx.cpu(1)), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: run(T.Compose([T.ToTensor(), T.Resize(4)])), "put it before ToTensor"),
        (lambda: run(T.Compose([T.ToTensor(), T.RandomHue(0.1)])), "belongs before ToTensor"),
        (lambda: run(T.Normalize((0, 0, 0), 1)), "put it after ToTensor"),
        (lambda: run(T.Rotate(3)), "put it after ToTensor"),
        (lambda: run(T.ToTensor(), IMAGE[0]), r"not shape \(8, 3\)"),
        (lambda: run(T.CropResize(6, 0, 3, 3)), "needs 3 rows and 9 columns"),
        (lambda: run(T.Rotate(3), REAL), "channels last"),
        (lambda: T.Resize((4, 5), keep_ratio=True), "one number"),
        (lambda: T.Resize(0), "size must be at least 1"),
        (lambda: T.Resize(4, interpolation=7), "interpolation must be"),
        (lambda: T.RandomFlipLeftRight(2), "p must be"),
        (lambda: T.Normalize(0, 0), "std cannot be 0"),
        (lambda: T.Compose([T.ToTensor]), r"ToTensor\(\)"),
        (lambda: T.HybridCompose([gluon.nn.Sequential()]), "use Compose"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
