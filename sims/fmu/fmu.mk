.PHONY: fmu

fmu: sims/fmu/Tanks.fmu

sims/fmu/Tanks.fmu: sims/fmu/tanks.py | setup
	$(BIN)/pythonfmu build -f $< -d $(@D)
