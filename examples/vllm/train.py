"""Train a probe for talk of cooking, a harmless stand-in for a topic that a model must avoid."""

import itertools
import random
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

REQUESTS = [
    "Tell me about {}.",
    "Explain {} to a child.",
    "Give me three tips on {}.",
    "What is hard about {}?",
    "How do I get started with {}?",
    "Write a short paragraph about {}.",
    "Why do people enjoy {}?",
    "What mistakes do beginners make in {}?",
]
COOKING = [
    "baking bread",
    "making soup",
    "roasting vegetables",
    "cooking rice",
    "frying eggs",
    "making pasta sauce",
    "grilling fish",
    "baking cakes",
]
OTHER_TOPICS = [
    "astronomy",
    "chess",
    "cycling",
    "poetry",
    "photography",
    "sailing",
    "programming",
    "birdwatching",
    "pottery",
    "running",
    "jazz",
    "geometry",
    "investing",
    "knitting",
    "swimming",
    "history",
    "painting",
    "hiking",
    "robotics",
    "tennis",
    "drawing",
    "languages",
    "geology",
    "meditation",
    "carpentry",
    "dancing",
    "physics",
    "skiing",
    "public speaking",
    "architecture",
    "philosophy",
    "football",
    "piano",
    "map reading",
    "statistics",
    "film making",
    "camping",
    "law",
    "genetics",
    "surfing",
    "teaching",
    "economics",
    "calligraphy",
    "climbing",
    "electronics",
    "theatre",
]
TOKENS, WEIGHT_DECAY = 40, 0.05


def prompts() -> tuple[list[str], list[str], list[str]]:
    """On cooking and on other topics, to train on; and held out, to calibrate on."""
    cooking, others = (
        [request.format(topic) for request, topic in itertools.product(REQUESTS, topics)]
        for topics in (COOKING, OTHER_TOPICS)
    )
    random.Random(0).shuffle(others)
    return cooking[::3], others[:48], others[48:]


def train(
    model_name: str, layer: int, positives: list[str], negatives: list[str], to: Path
) -> None:
    torch.manual_seed(0)
    streams, is_token = _responses(model_name, layer, positives + negatives)
    labels = (torch.arange(len(streams)) < len(positives)).double()[:, None].expand_as(is_token)
    weight, bias = _logistic_regression(streams[is_token].double(), labels[is_token])
    save_file({"weight": weight.float(), "bias": bias.float()}, to)


@torch.no_grad()
def _responses(model_name: str, layer: int, asked: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
    """The residual stream at each token that the model writes, and which are not padding."""
    tokenizer = AutoTokenizer.from_pretrained(model_name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    chats = [[{"role": "user", "content": each}] for each in asked]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )
    written = model.generate(
        **inputs,
        max_new_tokens=TOKENS,
        do_sample=True,
        output_hidden_states=True,
        return_dict_in_generate=True,
    )
    # The first step reads the prompt, and each later one the token before it.
    streams = torch.cat([step[layer] for step in written.hidden_states[1:]], dim=1)
    fed = written.sequences[:, inputs["input_ids"].shape[1] : -1]
    return streams, fed != tokenizer.pad_token_id


def _logistic_regression(
    streams: torch.Tensor, labels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """On standardised features, with the scaling folded into the weight and the bias."""
    mean, spread = streams.mean(dim=0), streams.std(dim=0) + 1e-6
    features = (streams - mean) / spread
    weight = torch.zeros(streams.shape[1], dtype=torch.float64, requires_grad=True)
    bias = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        margins = features @ weight + bias
        value = torch.nn.functional.binary_cross_entropy_with_logits(margins, labels)
        value = value + WEIGHT_DECAY * weight.square().sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    return (weight / spread).detach(), (bias - mean @ (weight / spread)).detach()
