"""The model, and a node's data."""

import os

import numpy as np
import torch
from torch.utils.data import DataLoader

import tff_clientdata as cd  # In place of: from flwr_datasets import FederatedDataset


def make_model():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))


def to_tensors(batch):
    batch["img"] = [torch.tensor(np.asarray(image)) / 255 for image in batch["img"]]
    return batch


def load_data(node_config):
    """Returns a node's loaders for training and for evaluation."""
    # In place of: FederatedDataset(dataset=..., partitioners={"train": ...})
    fds = cd.flower.FederatedDataset(
        {"train": cd.load(os.environ["DIGITS_STORE"])}, num_partitions=node_config["num-partitions"]
    )
    partition = fds.load_partition(node_config["partition-id"])
    parts = partition.train_test_split(test_size=0.2, seed=42).with_transform(to_tensors)
    return DataLoader(parts["train"], 16, shuffle=True), DataLoader(parts["test"], 64)
