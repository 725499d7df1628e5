"""What each node does with a message from the server."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits_app.task import load_data, make_model

app = ClientApp()


def received_model(message):
    model = make_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model


@app.train()
def train(message: Message, context: Context) -> Message:
    model, (loader, _) = received_model(message), load_data(context.node_config)
    optimizer = torch.optim.SGD(model.parameters(), lr=context.run_config["learning-rate"])
    for _ in range(context.run_config["local-epochs"]):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["img"]), batch["label"]).backward()
            optimizer.step()
    metrics = MetricRecord({"num-examples": len(loader.dataset)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, (_, loader) = received_model(message), load_data(context.node_config)
    correct = sum(int((model(batch["img"]).argmax(1) == batch["label"]).sum()) for batch in loader)
    size = len(loader.dataset)
    metrics = MetricRecord({"accuracy": correct / size, "num-examples": size})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
