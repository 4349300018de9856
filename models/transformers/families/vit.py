"""The vision transformer (Dosovitskiy et al., 2021)."""

from typing import Any

from glueball.backends.dtypes import is_float
from glueball.blocks.layers.basic import Dense, Dropout
from glueball.blocks.layers.convolution import Conv2D
from glueball.blocks.layers.normalization import LayerNorm
from glueball.blocks.parameter import Parameter
from glueball.models.transformers.base import PretrainedModel
from glueball.models.transformers.config import Config
from glueball.models.transformers.encoder import Keys, encoder_layers, in_each_layer
from glueball.models.transformers.outputs import HiddenStates, Logits
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.views import broadcast_to
from glueball.nd.ops.manipulation.joining import concatenate

_LAYER = {
    **{f"attention.{name}": f"attention.attention.{name}" for name in ("query", "key", "value")},
    "attention.output": "attention.output.dense",
    "attention_norm": "layernorm_before",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "feed_forward_norm": "layernorm_after",
}


def _height_and_width(config: Config, name: str, default: int) -> tuple[int, int]:
    if not isinstance(sizes := config.get(name), list | tuple):
        return config.count(name, default), config.count(name, default)
    if len(sizes) != 2 or not all(type(size) is int and size > 0 for size in sizes):
        raise config.refusal(name, "that has to be one size or two")
    return sizes[0], sizes[1]


class ViTModel(PretrainedModel):
    __glueball_prefix__ = "vit"
    __glueball_optional__ = "pooler"
    __glueball_unused__ = "mask_token"
    __glueball_names__ = {
        "class_token": "embeddings.cls_token",
        "positions": "embeddings.position_embeddings",
        "patches": "embeddings.patch_embeddings.projection",
        **in_each_layer("encoder.layer", _LAYER),
        "norm": "layernorm",
        "pooler": "pooler.dense",
    }

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.choice("qkv_bias", True)
        width, epsilon = config.count("hidden_size", 768), config.number("layer_norm_eps", 1e-12)
        image, patch = _height_and_width(config, "image_size", 224), _height_and_width(config, "patch_size", 16)
        self.image_shape = (config.count("num_channels", 3), *image)
        self.patches = Conv2D(width, patch, patch, in_channels=self.image_shape[0])
        self.class_token = Parameter("class_token", shape=(1, 1, width))
        count = (image[0] // patch[0]) * (image[1] // patch[1])
        self.positions = Parameter("positions", shape=(1, 1 + count, width))
        self.dropout = Dropout(config.number("hidden_dropout_prob", 0))
        self.layers = encoder_layers(config, Keys(), epsilon, 0, pre_norm=True)
        self.norm = LayerNorm(epsilon=epsilon, in_channels=width)
        units, activation = config.count("pooler_output_size", width), config.choice("pooler_act", "tanh", "relu")
        self.pooler: Dense | None = Dense(units, activation, in_units=width)

    def forward(self, pixel_values: ArrayLike) -> Any:
        """The images are (batch, channels, height, width), resized and normalized."""
        images = as_array(pixel_values)
        if images.shape[1:] != self.image_shape:
            raise ValueError(f"pixel_values must be a batch of images of shape {self.image_shape}, not {images.shape}")
        first, positions = self.class_token.data(images.device), self.positions.data(images.device)
        if is_float(images.dtype):  # integers have not been normalized
            images = images.astype(positions.dtype, copy=False)
        batch, (_, tokens, width) = images.shape[0], positions.shape
        x = self.patches(images).reshape(batch, width, tokens - 1).transpose(0, 2, 1)
        x = concatenate([broadcast_to(first, (batch, 1, width)), x], 1)
        x = self.norm(self.layers(self.dropout(x + positions)))
        return HiddenStates(x, None if self.pooler is None else self.pooler(x[:, 0]))


class ViTForImageClassification(PretrainedModel):
    __glueball_names__ = {"classifier": "classifier"}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.body = ViTModel(config)
        self.body.pooler = None
        self.classifier = Dense(config.num_labels, in_units=config.count("hidden_size", 768))

    def forward(self, pixel_values: ArrayLike) -> Any:
        return Logits(self.classifier(self.body(pixel_values).last_hidden_state[:, 0]))
