"""Continue a text with GPT-2, written as HybridBlocks. Needs huggingface_hub and tokenizers.

The first run downloads the weights, 350 MB for distilbert/distilgpt2, unless --model names a folder that holds them.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
from tokenizers import Tokenizer

import glueball as mx
from glueball import gluon, np, npx
from glueball.gluon import nn

MODEL = "distilbert/distilgpt2"


class GPT2(gluon.HybridBlock):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.context, self.end_of_text = config["n_positions"], config["eos_token_id"]
        self.tokens, self.positions = nn.Embedding(config["vocab_size"], width), nn.Embedding(self.context, width)
        self.layers = nn.HybridSequential()
        options = {"activation": nn.GELU("tanh"), "pre_norm": True, "causal": True, "epsilon": epsilon}
        for _ in range(config["n_layer"]):
            self.layers.add(nn.TransformerEncoderLayer(width, config["n_head"], 4 * width, **options))
        self.norm = nn.LayerNorm(epsilon=epsilon)
        self.head = nn.Dense(config["vocab_size"], use_bias=False, flatten=False)
        self.head.weight = self.tokens.weight

    def begin_caches(self, batch_size: int, capacity: int) -> list[nn.KeyValueCache]:
        return [layer.begin_cache(batch_size, capacity) for layer in self.layers]

    def forward(self, ids: np.ndarray, caches: list[nn.KeyValueCache] | None = None) -> Any:
        """The scores for the token after each of (batch, tokens) and, if caches are given, the new ones."""
        places = np.arange(ids.shape[1], dtype="int64", device=ids.device)
        x, new = self.tokens(ids) + self.positions(places if caches is None else places + caches[0].length), []
        if caches is None:
            x = self.layers(x)
        else:
            for layer, cache in zip(self.layers, caches, strict=True):
                x, cache = layer(x, cache=cache)
                new.append(cache)
        scores = self.head(self.norm(x))
        return scores if caches is None else (scores, new)


def model_file(model: str, name: str) -> Path:
    """From a folder, or else from the repository of that name on Hugging Face."""
    return Path(model, name) if Path(model).is_dir() else Path(huggingface_hub.hf_hub_download(model, name))


def renamed(weights: dict[str, np.ndarray], layers: int) -> Iterator[tuple[str, np.ndarray]]:
    """The publisher's matrices are (inputs, outputs), and one of them holds query, key and value side by side."""
    weights = {name.removeprefix("transformer."): values for name, values in weights.items()}
    yield from (("tokens.weight", weights["wte.weight"]), ("positions.weight", weights["wpe.weight"]))
    norms, dense = {"norm": "ln_f"}, {}
    for i in range(layers):
        ours, theirs = f"layers.{i}", f"h.{i}"
        norms |= {f"{ours}.attention_norm": f"{theirs}.ln_1", f"{ours}.feed_forward_norm": f"{theirs}.ln_2"}
        dense |= {f"{ours}.expand": f"{theirs}.mlp.c_fc", f"{ours}.contract": f"{theirs}.mlp.c_proj"}
        dense[f"{ours}.attention.output"] = f"{theirs}.attn.c_proj"
        for kind in ("weight", "bias"):
            parts = np.split(weights[f"{theirs}.attn.c_attn.{kind}"].T, 3)
            yield from zip(
                (f"{ours}.attention.{role}.{kind}" for role in ("query", "key", "value")), parts, strict=True
            )
    for ours, theirs in norms.items():
        yield from ((f"{ours}.gamma", weights[f"{theirs}.weight"]), (f"{ours}.beta", weights[f"{theirs}.bias"]))
    for ours, theirs in dense.items():
        yield from ((f"{ours}.{kind}", weights[f"{theirs}.{kind}"].T) for kind in ("weight", "bias"))


def load(model: str) -> GPT2:
    config = json.loads(model_file(model, "config.json").read_text("utf-8"))
    if (config.get("model_type"), config.get("activation_function")) != ("gpt2", "gelu_new"):
        raise ValueError("its config.json does not describe a GPT-2")
    net = GPT2(config)
    for parameter in net.collect_params().values():
        parameter.grad_req = "null"
    net.load_dict(dict(renamed(npx.load(model_file(model, "model.safetensors")), config["n_layer"])), cast_dtype=True)
    return net


def load_tokenizer(model: str) -> Any:
    tokenizer = Tokenizer.from_str(model_file(model, "tokenizer.json").read_text("utf-8"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # version 1 added that step


def generate(net: GPT2, prompt: list[int], count: int, top_k: int, temperature: float) -> Iterator[int]:
    """Draws each token from the `top_k` likeliest. Each step appends to the caches in place."""
    ids, caches = np.asarray([prompt]), net.begin_caches(1, len(prompt) + count)
    for _ in range(count):
        scores, caches = net(ids, caches)
        best, candidates = npx.topk(scores[0, -1], k=top_k, ret_typ="both")
        # The largest score after adding Gumbel noise is a draw from the softmax.
        token = int(candidates[np.argmax(best / temperature + np.random.gumbel(size=top_k))])
        if token == net.end_of_text:
            return
        yield token
        ids = np.asarray([[token]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best thing about living by the sea is")
    parser.add_argument("--model", default=MODEL, help="a repository or a folder; openai-community/gpt2 fits too")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--top-k", type=int, default=40, help="1 always takes the likeliest token")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if min(arguments.tokens, arguments.top_k) < 1 or not arguments.temperature > 0 or arguments.seed < 0:
        parser.error("--tokens, --top-k and --temperature must be positive, and --seed at least 0")
    try:
        tokenizer = load_tokenizer(arguments.model)
        net = load(arguments.model)
    except (OSError, KeyError, ValueError) as error:
        parser.error(f"cannot load {arguments.model}: {error}")
    prompt = list(tokenizer.encode(arguments.prompt).ids) or [net.end_of_text]
    if len(prompt) + arguments.tokens > net.context:
        parser.error(f"the model sees {net.context} tokens, but {len(prompt)} + {arguments.tokens} were asked for")

    mx.random.seed(arguments.seed)
    net.hybridize()
    top_k = min(arguments.top_k, net.tokens.weight.shape[0])
    print(tokenizer.decode([*prompt, *generate(net, prompt, arguments.tokens, top_k, arguments.temperature)]))


if __name__ == "__main__":
    main()
