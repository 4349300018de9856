"""The examples that start from published weights, which they download."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import cbook
from PIL import Image
from sklearn.datasets import load_digits

from glueball import np, npx
from glueball.gluon import model_zoo

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, *arguments):
    result = subprocess.run([sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    return result.stdout


@pytest.mark.parametrize("model", ["resnet18_v1", "resnet50_v1b"])
def test_a_portrait_shows_a_uniform(model):
    assert "military uniform" in run(
        "classify_photo.py", "--model", model, cbook.get_sample_data("grace_hopper.jpg", False)
    )


def test_fine_tuning_learns_digits_from_500_images(tmp_path):
    digits = load_digits()
    for index, (image, label) in enumerate(zip(digits.images[:500], digits.target, strict=False)):
        (folder := tmp_path / "digits" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 15).astype("uint8")).save(folder / f"{index}.png")
    output = run("fine_tune.py", tmp_path / "digits", "--size", "64", "--output", tmp_path / "net.params")
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) >= 90


@pytest.mark.parametrize("weights", ["float32", "int8"])
def test_a_text_classifier_is_trained_and_served(weights, tmp_path):
    output = run("text_classifier.py", "train", tmp_path, "--weights", weights)
    assert float(re.findall(r"accuracy ([\d.]+)%", output)[-1]) >= 80
    saved = model_zoo.from_pretrained(tmp_path)
    messages = {
        "You took too much money from my account.": "billing",
        "Where is my package? I have been waiting at home for it all week, and the courier has not come.": "delivery",
        "The app shows an error.": "technical",
    }
    command = [sys.executable, EXAMPLES / "text_classifier.py", "serve", tmp_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().rpartition(":")[2])
            for text, label in messages.items():
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    connection.request("POST", "/", text)
                    shares = json.load(connection.getresponse())
                logits = saved(np.array([saved.tokenizer.encode(text).ids], "int64")).logits
                assert max(shares, key=shares.get) == label
                assert list(shares.values()) == pytest.approx(npx.softmax(logits)[0].tolist(), abs=1e-4)
        finally:
            server.terminate()
