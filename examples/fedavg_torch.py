"""Federated averaging in PyTorch. With --checkpoint, a run that is killed resumes exactly."""

import copy
import os

import digits
import torch

import tff_clientdata as cd

LEARNING_RATE = 0.3


def train_client(model, batches):
    local = copy.deepcopy(model)
    for batch in batches:
        x, y = torch.from_numpy(batch["x"]), torch.from_numpy(batch["y"])
        local.zero_grad()
        torch.nn.functional.cross_entropy(local(x), y).backward()
        with torch.no_grad():
            for weight in local.parameters():
                weight -= LEARNING_RATE * weight.grad
    return local.state_dict()


def save(path, model, next_round):
    """Replaces the checkpoint in one step. The round number is all the state the data has."""
    with open(f"{path}.partial", "wb") as file:
        torch.save({"weights": model.state_dict(), "next_round": next_round}, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def main():
    parser = digits.arguments(__doc__)
    parser.add_argument("--checkpoint", help="a file to save to each round, and to resume from")
    args = parser.parse_args()

    train, test = digits.load(args.store)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    start = 0
    if args.checkpoint and os.path.exists(args.checkpoint):
        state = torch.load(args.checkpoint, weights_only=True)
        model.load_state_dict(state["weights"])
        start = state["next_round"]
        print(f"Resuming after round {start}")

    def accuracy():
        return (model(torch.from_numpy(test["x"])).argmax(1).numpy() == test["y"]).mean()

    sampler = cd.sampling.Uniform(train, cohort_size=10, seed=0)
    for cohort in cd.cohorts(train, sampler, range(start, args.rounds), batch_size=20, epochs=2):
        trained = [train_client(model, batches) for _, batches in cohort]
        shares = torch.from_numpy(cohort.num_examples / cohort.num_examples.sum()).float()
        stacks = {name: torch.stack([own[name] for own in trained]) for name in trained[0]}
        model.load_state_dict({name: torch.tensordot(shares, s, 1) for name, s in stacks.items()})
        if args.checkpoint:
            save(args.checkpoint, model, cohort.round_num + 1)
        print(f"Round {cohort.round_num + 1:2}/{args.rounds}  {accuracy():6.1%}", flush=True)
    print(f"Test accuracy: {accuracy():.1%}")


if __name__ == "__main__":
    main()
