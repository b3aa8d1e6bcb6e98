PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: setup demo test acceptance lint proto

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

DEMO_RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
DEMO_RETURN := 450
DEMO_STEPS := 150000

# The server exits with 0 at either stop condition, so its last line of metrics decides.
define DEMO_VERDICT
import json, sys
lines = open("$(DEMO_RUN)/metrics.jsonl").readlines()
last = json.loads(lines[-1])
if (last["episode_return_mean"] or 0) < $(DEMO_RETURN) or last["env_steps"] > $(DEMO_STEPS):
    sys.exit("CartPole was not solved: no mean return of $(DEMO_RETURN) within $(DEMO_STEPS) steps.")
print(f"CartPole is solved, in {last['env_steps']:,} steps.")
endef

demo: export DEMO_VERDICT := $(DEMO_VERDICT)
demo: setup
	$(BIN)/bridge-server --algo PPO --listen 127.0.0.1:0 --seed 0 --run-dir $(DEMO_RUN) \
		--sim "$(BIN)/bridge-client gym CartPole-v1 --num-envs 16" \
		--stop-return $(DEMO_RETURN) --stop-steps $(DEMO_STEPS)
	@$(BIN)/python -c "$$DEMO_VERDICT"

# Three workers for two cores, since many tests wait for other processes.
test: setup
	$(BIN)/python -m pytest -n 3 --ignore tests/acceptance

acceptance: setup
	$(BIN)/python -m pytest --timeout 7200 tests/acceptance

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: setup
	$(BIN)/python proto/generate.py

include $(wildcard */*.mk */*/*.mk)
