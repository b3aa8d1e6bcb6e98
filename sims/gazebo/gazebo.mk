GAZEBO := .gazebo
GAZEBO_PACKAGES := gz-sim=10 gz-sim-python gz-math-python sdformat-python gz-transport-python \
	gz-msgs-python mesalib ffmpeg python=3.11 pip grpcio protobuf numpy "gymnasium>=1.0"
CONDA ?= $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))

.PHONY: gazebo demo-gazebo bench bench-gazebo

gazebo: $(GAZEBO)/.installed

# Conda brings the client's dependencies, since they must match Gazebo's protobuf.
$(GAZEBO)/.installed:
	@$(GAZEBO)/bin/python -c "import gz.sim, gz.transport, grpc, gymnasium" 2>/dev/null || { \
		test -n "$(CONDA)" || { echo "make gazebo needs micromamba, mamba or conda."; exit 1; }; \
		echo "Installing Gazebo Jetty from conda-forge into $(GAZEBO)"; \
		$(CONDA) create --yes --quiet --prefix "$(CURDIR)/$(GAZEBO)" \
			--override-channels --channel conda-forge $(GAZEBO_PACKAGES); }
	$(GAZEBO)/bin/python -m pip install --quiet --no-deps -c constraints.txt -e . onnxruntime pyyaml xacro
	touch $@

demo-gazebo: setup gazebo
	$(BIN)/python -m sims.gazebo.demo

bench: bench-gazebo

bench-gazebo: setup gazebo
	$(BIN)/python -m benchmarks.gazebo
