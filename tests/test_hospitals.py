"""The example of four hospitals, on their real records."""

import re

import numpy as np

from tests.test_examples import imports, run


def test_it_beats_guessing_on_held_out_patients_and_hospitals(real_data):
    output = run("hospitals.py", real_data / "heart_disease")
    for title, patients in {"Held-out patients": 276, "Left-out hospital": 920}.items():
        found = re.findall(rf"(?m)^{title}, \w+: ([\d.]+)% of (\d+) .* ([\d.]+)%", output)
        ours, counts, guessed = np.array(found, float).T
        assert len(counts) == 4 and counts.sum() == patients
        assert ours @ counts / patients > max(75, guessed @ counts / patients + 15)
    assert "tensorflow" not in imports(output)
