"""Federated averaging with a PyTorch DataLoader: workers, and a transform of each example."""

import copy

import digits
import torch
from torch.utils.data import DataLoader

import tff_clientdata as cd


def augment(example):
    """Runs in the loader's workers, whose PyTorch generators the loader seeds."""
    pixels = torch.from_numpy(example["x"])
    return pixels + 0.05 * torch.randn_like(pixels), example["y"]


def train_client(model, examples):
    local = copy.deepcopy(model)
    optimizer = torch.optim.SGD(local.parameters(), lr=0.5)
    for x, y in DataLoader(examples, batch_size=10, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(local(x), y).backward()
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(local.parameters()).detach()


def main():
    args = digits.arguments(__doc__, rounds=8).parse_args()
    train, test = digits.load(args.store)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    model = torch.nn.Linear(64, 10)

    sampler = cd.sampling.Uniform(train, cohort_size=5, seed=0)
    for round_num in range(args.rounds):
        clients = [train.examples(client_id, augment) for client_id in sampler(round_num)]
        total = sum(map(len, clients))
        mean = sum(len(own) / total * train_client(model, own) for own in clients)
        torch.nn.utils.vector_to_parameters(mean, model.parameters())
    predicted = model(torch.from_numpy(test["x"])).argmax(1).numpy()
    print(f"Test accuracy: {(predicted == test['y']).mean():.1%}")


if __name__ == "__main__":
    main()
