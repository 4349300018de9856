"""Say what photos show, with a ResNet that was trained on ImageNet.

It needs the extras `hub` and `vision`. The first run downloads the weights (47 MB or 102 MB) and the classes' names.
"""

import argparse
import json
from pathlib import Path

from glueball import npx
from glueball.gluon.data.vision import ImageListDataset, transforms
from glueball.gluon.model_zoo import vision


def class_names(path: Path | None) -> list[str]:
    if path:
        return path.read_text(encoding="utf-8").splitlines()
    from huggingface_hub import hf_hub_download

    # timm publishes no names with its weights. This model has the same classes in the same order.
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]
    return [names[str(index)].partition(",")[0] for index in range(len(names))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path)
    parser.add_argument("--model", choices=["resnet18_v1", "resnet50_v1b"], default="resnet50_v1b")
    parser.add_argument("--weights", type=Path, help="a folder with model.safetensors, instead of downloading it")
    parser.add_argument("--names", type=Path, help="a file with a class's name on each line, instead of downloading")
    arguments = parser.parse_args()
    prepare = transforms.Compose(
        [
            transforms.Resize(236, keep_ratio=True, interpolation=2),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    photos = ImageListDataset(imglist=[[0, path] for path in arguments.photos]).transform_first(prepare)
    try:
        net, names = (
            vision.get_model(arguments.model, pretrained=True, root=arguments.weights),
            class_names(arguments.names),
        )
        if len(names) != 1000:
            parser.error(f"--names must have 1000 lines, not {len(names)}")
        net.hybridize()
        for path, (image, _) in zip(arguments.photos, photos, strict=True):
            chances = npx.softmax(net(image[None]))[0].tolist()
            print(path)
            for chance, name in sorted(zip(chances, names, strict=True), reverse=True)[:5]:
                print(f"  {chance:6.1%}  {name}")
    except (ImportError, OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
