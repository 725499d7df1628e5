"""The model and the clients as both peers use them: tensors in memory, with no `DataLoader`."""

import functools

import torch

from benchmarks.simulators import tasks

torch.set_num_threads(1)  # Each peer has a process on every core instead.


class Perceptron(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.w1, self.b1, self.w2, self.b2 = (torch.nn.Parameter(torch.tensor(w)) for w in weights)

    def loss(self, x, y, eval=False):
        logits = torch.addmm(self.b2, torch.addmm(self.b1, x, self.w1).relu(), self.w2)
        return torch.nn.functional.cross_entropy(logits, y.long())

    def metrics(self, x, y, eval=True):
        return {}

    def arrays(self):
        return [own.detach().numpy() for own in self.parameters()]


@functools.cache
def _clients(folder, name):
    arrays = tasks.load(folder, name)
    x, y = (torch.from_numpy(arrays[key]).split(arrays["sizes"].tolist()) for key in "xy")
    return [*zip(x, y, strict=True)]


def shuffled(folder, name, client):
    """Returns a client's inputs and labels, in a new order."""
    x, y = _clients(folder, name)[client]
    order = torch.randperm(len(y))
    return x[order], y[order]
