"""pfl-research's FederatedAveraging, on this library's clients and sampler."""

import digits
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Weighted
from pfl.model.pytorch import PyTorchModel

import tff_clientdata as cd

COHORT_SIZE = 10


class Classifier(torch.nn.Linear):
    """pfl passes `loss` and `metrics` the chosen features in order, each cast to float32."""

    def loss(self, x, y, eval=False):
        return torch.nn.functional.cross_entropy(self(x), y.long())

    @torch.no_grad()
    def metrics(self, x, y, eval=True):
        return {"accuracy": Weighted((self(x).argmax(1) == y).sum().item(), len(y))}


def main():
    args = digits.arguments(__doc__).parse_args()
    train, test = digits.load(args.store)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # The model is too small to gain from more.
    network = Classifier(64, 10)

    users = cd.pfl.FederatedDataset(train, cd.sampling.Uniform(train, COHORT_SIZE), ["x", "y"])
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=args.rounds,
            evaluation_frequency=10,
            train_cohort_size=COHORT_SIZE,
            val_cohort_size=None,
        ),
        SimulatedBackend(users, None, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=0.5, local_batch_size=10),
        NNEvalHyperParams(local_batch_size=None),
    )
    accuracy = network.metrics(torch.from_numpy(test["x"]), torch.from_numpy(test["y"]))["accuracy"]
    print(f"Test accuracy: {accuracy.overall_value:.1%}")


if __name__ == "__main__":
    main()
