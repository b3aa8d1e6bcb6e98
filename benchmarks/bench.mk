.PHONY: bench bench-peers bench-report learning

bench: bench-peers

# As in: make bench-peers BENCH="--quick one-env local"
bench-peers: $(VENV)/.installed-bench $(if $(BENCH),$(filter cpp,$(BENCH)),cpp)
	$(BIN)/python -m benchmarks $(BENCH)

bench-report: setup
	$(BIN)/python -m benchmarks.report

# As in: make learning LEARNING="PPO-Hopper DQN"
learning: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.suite $(LEARNING)

$(VENV)/.installed-bench: $(INSTALLED)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[bench]"
	touch $@
