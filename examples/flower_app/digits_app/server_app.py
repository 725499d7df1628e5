"""Federated averaging over all the nodes."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from digits_app.task import make_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    rounds = context.run_config["num-server-rounds"]
    result = FedAvg().start(grid, ArrayRecord(make_model().state_dict()), rounds)
    print(f"Test accuracy: {result.evaluate_metrics_clientapp[rounds]['accuracy']:.1%}", flush=True)
