import pytest

from tests.contract.model import all_cases

CASES = all_cases()


@pytest.fixture(scope="session", params=CASES)
def case(request, tmp_path_factory):
    return CASES[request.param](tmp_path_factory.mktemp("case"))
