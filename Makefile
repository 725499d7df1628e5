# Each target builds the environment it needs, from Python, pip and make alone.
PYTHON ?= python3
# TensorFlow Federated 0.87.0 needs Python 3.10 or 3.11; uv finds or fetches one.
TFF_PYTHON ?= 3.11
UV := .venv-uv/bin/uv
PYTEST_ARGS ?= -n 2 --dist loadfile
BENCHMARKS ?= peers views rearranged cohorts images parquet pipelines preprocess flower simulation
# Each is a Python version and a case of tests/install/check.py.
INSTALLS ?= 3.10/newest 3.11/newest 3.12/newest 3.13/newest 3.12/tensorflow-2.17 3.10/lowest
# uv compiles no bytecode as it installs. Were none written later, every new process would compile
# all its imports, which slows the tests and distorts the benchmarks.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tff test-frameworks flower test-install bench reference

demo: .venv/demo.stamp
	.venv/bin/python examples/fedavg_digits.py

test: .venv/dev.stamp
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/python -m pytest $(PYTEST_ARGS)

test-tff: .venv-tff/dev.stamp
	.venv-tff/bin/python -m pytest $(PYTEST_ARGS) tests/tff tests/contract tests/clientdata tests/test_docs.py

test-frameworks: .venv-frameworks/dev.stamp
	.venv-frameworks/bin/python -m pytest tests/adapters tests/test_docs.py tests/test_examples.py -k "adapters or flower or pfl"

flower: .venv-frameworks/dev.stamp
	PATH="$(CURDIR)/.venv-frameworks/bin:$$PATH" examples/flower_app/run.sh

# uv finds or fetches each Python, and pyenv offers one only when PYENV_VERSION names it.
test-install: | $(UV)
	set -e; for install in $(INSTALLS); do \
	  PYENV_VERSION=$${install%/*} $(UV) run --no-project --python $${install%/*} tests/install/check.py $${install#*/}; \
	done

# Every benchmark runs, and the target fails if any of them missed a "must".
bench: .venv/dev.stamp .venv-tff/dev.stamp .venv-frameworks/dev.stamp
	status=0; for name in $(BENCHMARKS); do \
	  PATH="$(CURDIR)/.venv-uv/bin:$$PATH" .venv/bin/python -m benchmarks.$$name || status=1; \
	done; exit $$status

reference: .venv/dev.stamp
	.venv/bin/python docs/make_reference.py

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install --quiet uv

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# Left to itself, a resolver may take the newest h5py and, silently, an older TensorFlow for it.
.venv/tensorflow.txt: pyproject.toml | .venv/pyvenv.cfg $(UV)
	echo tensorflow | $(UV) pip compile --quiet --python .venv/bin/python --no-deps --upgrade --output-file $@ -

.venv/demo.stamp: .venv/tensorflow.txt
	$(UV) pip install --quiet --python .venv/bin/python -r .venv/tensorflow.txt --editable . scikit-learn
	touch $@

# PyTorch comes through pip, which honours a local CPU build where one is configured.
.venv/dev.stamp: pyproject.toml .venv/demo.stamp
	$(UV) pip install --quiet --python .venv/bin/python -r .venv/tensorflow.txt --editable ".[all,spark,dev]" --group checks
	$(PYTHON) -m pip --python .venv/bin/python install --quiet torch==2.13.0
	touch $@

.venv-tff/dev.stamp: pyproject.toml tff-overrides.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(TFF_PYTHON) .venv-tff
	$(UV) pip install --quiet --python .venv-tff/bin/python --override tff-overrides.txt --editable ".[tff,dev]" pillow imagecodecs simplejpeg
	touch $@

# This one has no TensorFlow, as the manual's line for installing without it gives.
.venv-frameworks/dev.stamp: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python 3.11 .venv-frameworks
	echo tensorflow | $(UV) pip install --quiet --python .venv-frameworks/bin/python --excludes - --editable ".[all,flower,dev]" --group frameworks
	$(PYTHON) -m pip --python .venv-frameworks/bin/python install --quiet torch==2.13.0
	touch $@
