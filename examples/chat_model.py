"""Federated rounds of a tiny language model on chat-format JSON Lines, with padding and masks.

A line is {"user": ..., "messages": [{"role": ..., "content": ...}, ...]}. The model reads bytes,
and is trained to predict only the assistant's.
"""

import argparse
import copy
import json
import pathlib
import random
import tempfile

import torch

import tff_clientdata as cd

IGNORED = -100  # The target that PyTorch's cross-entropy leaves out.
PAD = {"tokens": 0, "targets": IGNORED}


def write_chats(path):
    """Makes up sums that eight users asked for."""
    rng = random.Random(0)
    with open(path, "w") as file:
        for _ in range(400):
            messages = []
            for _ in range(rng.randint(1, 2)):
                a, b = rng.randrange(100), rng.randrange(100)
                messages.append({"role": "user", "content": f"{a} + {b}?"})
                messages.append({"role": "assistant", "content": f"That makes {a + b}."})
            print(json.dumps({"user": f"u{rng.randrange(8)}", "messages": messages}), file=file)


def tokenize(batch):
    """Returns each chat's tokens and, at each place, the next token if it is the assistant's."""
    tokens, targets = [], []
    for roles, contents in zip(
        batch["messages"]["role"], batch["messages"]["content"], strict=True
    ):
        chat, wanted = [], []
        for role, content in zip(roles, contents, strict=True):
            header, text = f"{role}: ".encode(), f"{content}\n".encode()
            chat += header + text
            wanted += [IGNORED] * len(header)
            wanted += text if role == "assistant" else [IGNORED] * len(text)
        tokens.append(chat[:-1])
        targets.append(wanted[1:])
    return {"tokens": tokens, "targets": targets}


class Model(torch.nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.embedding = torch.nn.Embedding(256, width)
        self.layer = torch.nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True)
        self.head = torch.nn.Linear(width, 256)

    def summed_loss(self, batch):
        """Returns the loss over a batch's targets, and how many there are."""
        names = "tokens", "tokens_mask", "targets"
        tokens, is_real, targets = (torch.from_numpy(batch[name]) for name in names)
        is_later = torch.ones(tokens.shape[1], tokens.shape[1], dtype=torch.bool).triu(1)
        logits = self.head(self.layer(self.embedding(tokens), is_later, ~is_real))
        loss = torch.nn.functional.cross_entropy(logits.mT, targets, reduction="sum")
        return loss, max(1, int((targets != IGNORED).sum()))


def train_client(model, batches):
    local = copy.deepcopy(model)
    for batch in batches:
        loss, count = local.summed_loss(batch)
        gradients = torch.autograd.grad(loss / count, [*local.parameters()])
        with torch.no_grad():
            for weight, gradient in zip(local.parameters(), gradients, strict=True):
                weight -= 0.5 * gradient
    return torch.nn.utils.parameters_to_vector(local.parameters()).detach()


@torch.no_grad()
def evaluate(model, data):
    batches = cd.pooled_batches(data, 32, shuffle=False, pad=PAD)
    losses, counts = zip(*map(model.summed_loss, batches), strict=True)
    return sum(losses) / sum(counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chats", nargs="?", help="a JSON Lines file; by default a made-up one")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not args.chats:
            write_chats(pathlib.Path(folder, "chats.jsonl"))
        data = cd.from_table(args.chats or folder, "user", columns=["messages"])
    print("First chat:", data.examples()[0]["messages"])
    train, test = data.with_features(tokenize).select(list(PAD)).split_clients(0.25)

    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    model = Model()
    losses = [evaluate(model, test)]
    sampler = cd.sampling.Uniform(train, cohort_size=min(4, len(train)))
    for cohort in cd.cohorts(train, sampler, args.rounds, batch_size=8, pad=PAD):
        trained = torch.stack([train_client(model, batches) for _, batches in cohort])
        shares = torch.from_numpy(cohort.num_examples / cohort.num_examples.sum()).float()
        torch.nn.utils.vector_to_parameters(shares @ trained, model.parameters())
        losses.append(evaluate(model, test))
    print("Held-out loss a token:", " -> ".join(f"{loss:.2f}" for loss in losses))


if __name__ == "__main__":
    main()
