FUZZ_SECONDS ?= 180

.PHONY: fuzz

# Each runs for FUZZ_SECONDS of CPU time. Corpora and findings stay in runs/fuzz.
fuzz: setup
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[fuzz]"
	for target in decoder checkpoint unpickler; do \
		$(BIN)/python -m tests.fuzz.run $$target $(FUZZ_SECONDS) || exit 1; \
	done
