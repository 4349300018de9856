"""Fine-tune a ResNet that was trained on ImageNet on your own images, which lie in one folder for each class.

It needs the extras `hub` and `vision`. A fifth of the images is held out to measure the accuracy.
"""

import argparse
from pathlib import Path

import numpy

import glueball as mx
from glueball import autograd, gluon
from glueball.gluon import nn
from glueball.gluon.data import DataLoader
from glueball.gluon.data.vision import ImageFolderDataset, transforms
from glueball.gluon.model_zoo import vision


def loaders(images: ImageFolderDataset, arguments: argparse.Namespace) -> tuple[DataLoader, DataLoader]:
    """Shuffled, augmented batches to train on, and plain held-out ones."""
    order = numpy.random.default_rng(arguments.seed).permutation(len(images)).tolist()
    count, size = len(order) // 5, arguments.size
    to_input = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    shrink = transforms.Resize(size * 8 // 7, keep_ratio=True)
    varied = transforms.Compose([shrink, transforms.RandomResizedCrop(size, scale=(0.6, 1)), *to_input])
    plain = transforms.Compose([shrink, transforms.CenterCrop(size), *to_input])
    training, held_out = images.sample(order[count:]), images.sample(order[:count])
    options = {"batch_size": arguments.batch_size, "num_workers": arguments.workers}
    return (
        DataLoader(training.transform_first(varied), shuffle=True, **options),
        DataLoader(held_out.transform_first(plain), **options),
    )


def fine_tune(arguments: argparse.Namespace) -> None:
    mx.random.seed(arguments.seed)
    images = ImageFolderDataset(arguments.folder)
    if len(images) < 5 or len(images.synsets) < 2:
        raise ValueError(f"{arguments.folder} must have at least 5 images in at least 2 folders")
    print(f"{len(images)} images of {len(images.synsets)} classes, in this order: {', '.join(images.synsets)}")
    training, held_out = loaders(images, arguments)

    net = vision.get_model(arguments.model, pretrained=True, root=arguments.weights)
    net.output = nn.Dense(len(images.synsets))
    net.output.initialize(mx.init.Xavier())
    net.features.setattr("lr_mult", 0.3)  # what is already trained should move more slowly
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": arguments.rate})
    cross_entropy, accuracy = gluon.loss.SoftmaxCrossEntropyLoss(), gluon.metric.Accuracy()
    for epoch in range(1, arguments.epochs + 1):
        total, count = 0.0, 0
        for x, labels in training:
            with autograd.record():
                losses = cross_entropy(net(x), labels)
            losses.backward()
            trainer.step(len(x))
            total, count = total + losses.sum().item(), count + len(x)
        accuracy.reset()
        for x, labels in held_out:
            accuracy.update(labels, net(x))
        print(f"epoch {epoch}: loss {total / count:.4f}, held-out accuracy {accuracy.get()[1]:.1%}", flush=True)
    net.save_parameters(arguments.output)
    print(f"saved {arguments.output}, for get_model({arguments.model!r}, classes={len(images.synsets)})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="as in FOLDER/cat/1.jpg")
    parser.add_argument("--model", choices=["resnet18_v1", "resnet50_v1b"], default="resnet18_v1")
    parser.add_argument("--weights", type=Path, help="a folder with model.safetensors, instead of downloading it")
    parser.add_argument("--output", type=Path, default=Path("fine-tuned.params"))
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224, help="the side of the square that the model sees")
    parser.add_argument("--rate", type=float, default=5e-3, help="the learning rate of the new last layer")
    parser.add_argument("--workers", type=int, default=0, help="processes that read images")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.epochs < 1 or not arguments.output.parent.is_dir() or arguments.output.is_dir():
        parser.error("--epochs must be at least 1, and --output a file in a folder that exists")
    try:
        fine_tune(arguments)
    except (ImportError, OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
