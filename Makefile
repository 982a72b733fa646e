PYTHON ?= python3
BIN := .venv/bin

.PHONY: install ros demo test lint bench results lock

install: .venv/installed

.venv/installed: requirements.lock requirements-dev.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock --requirement requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

# rclpy for the ROS package's tests and benchmark, apart from everything else. Needs g++.
ros: .venv/ros/installed

.venv/ros/installed: tests/ros/environment/requirements.lock tests/ros/environment/build_tf2_msgs.py
	$(PYTHON) -m venv --clear .venv/ros
	.venv/ros/bin/pip install --quiet --no-deps --no-compile --requirement $<
	.venv/ros/bin/python tests/ros/environment/build_tf2_msgs.py
	touch $@

demo: install
	exec $(BIN)/beamtrack demo $(ARGS)

# Each worker keeps to one thread; otherwise their thread pools fight for the cores.
test: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install ros
	$(BIN)/python -m benchmarks $(ARGS)

results: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.results $(ARGS)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.adapting
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.faults

# Resolves pyproject.toml afresh. torch stays at the release that the figures were measured with.
lock:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable .
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev,ray,sdp]'
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' | grep -vxFf requirements.lock > requirements-dev.lock
