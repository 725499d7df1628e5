import collections

import numpy as np

import tff_clientdata as cd
from tests.contract.model import SIZES, Case, expected
from tff_clientdata.clientdata.base import ClientDataView
from tff_clientdata.sources.converted import Converted
from tff_clientdata.sources.source import source_of
from tff_clientdata.store import Feature


def case_widened(folder):
    def clients(dtype):
        rng = np.random.default_rng(0)
        return {
            client_id: collections.OrderedDict(
                image=rng.integers(256, size=(size, 2, 3)).astype(dtype),
                bald=rng.random(size) < 0.5,
            )
            for client_id, size in SIZES.items()
        }

    element = collections.OrderedDict(image=Feature("int64", (2, 3)), bald=Feature("bool"))
    stored = cd.TestClientData(clients(np.uint8)).save(folder / "store")
    return Case(ClientDataView(Converted(source_of(stored), element)), expected(clients(np.int64)))
