# CONDA and GAZEBO come from sims/gazebo/gazebo.mk.
CPP_JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CPP_TYPE ?= Release
# `system` or `conda`.
CPP_GRPC ?= $(shell pkg-config --exists grpc++ 2>/dev/null && echo system || echo conda)
# Local inference. Its onnxruntime comes from conda-forge.
CPP_ONNX ?= $(if $(CONDA),ON,OFF)

CPP_ONNX_ENV := $(CURDIR)/build/conda/onnxruntime
# Gazebo's environment has gRPC, and a system for Gazebo must use that one.
CPP_GRPC_ENV = $(CURDIR)/$(if $(wildcard $(GAZEBO)/lib/cmake/grpc),$(GAZEBO),build/conda/grpc)

# $(call conda-env,PREFIX,A FOLDER THAT IT MUST HAVE,PACKAGES)
define conda-env
test -d "$1/$2" || { \
	test -n "$(CONDA)" || { echo "Installing $3 needs micromamba, mamba or conda."; exit 1; }; \
	$(CONDA) create --yes --quiet --prefix "$1" --override-channels --channel conda-forge $3; }
endef

# $(call cmake-build,SOURCES,FOLDER,FLAGS)
define cmake-build
cmake -S $1 -B $2 --log-level=WARNING -DCMAKE_UNITY_BUILD=ON $3
MAKEFLAGS=--no-print-directory cmake --build $2 --parallel $(CPP_JOBS)
endef

# $(call cpp-build,FOLDER,GRPC,ONNX,BUILD TYPE,COMPILER FLAGS)
define cpp-build
@command -v cmake >/dev/null || { echo "The C++ client needs cmake and a C++17 compiler."; exit 1; }
@$(if $(filter conda,$2),$(call conda-env,$(CPP_GRPC_ENV),lib/cmake/grpc,libgrpc zlib))
@$(if $(filter ON,$3),$(call conda-env,$(CPP_ONNX_ENV),lib/cmake/onnxruntime,'onnxruntime-cpp=*=*cpu'))
@# CMake would keep the gRPC that it found first.
@grep -qsxF "$2 $(if $(filter conda,$2),$(CPP_GRPC_ENV))" $1/.grpc || rm -f $1/CMakeCache.txt
@mkdir -p $1 && echo "$2 $(if $(filter conda,$2),$(CPP_GRPC_ENV))" > $1/.grpc
$(call cmake-build,bridge_client/cpp,$1,-DBRIDGE_CLIENT_PROGRAMS=ON -DBRIDGE_CLIENT_ONNX=$3 \
	-DCMAKE_BUILD_TYPE=$4 -DCMAKE_CXX_FLAGS="-Wall -Wextra $5" \
	$(if $(filter conda,$2),-DCMAKE_PREFIX_PATH="$(CPP_GRPC_ENV)") \
	$(if $(filter ON,$3),-Donnxruntime_DIR="$(CPP_ONNX_ENV)/lib/cmake/onnxruntime"))
endef

.PHONY: cpp cpp-conda cpp-gazebo cpp-asan cpp-ci

cpp:
	$(call cpp-build,build/cpp,$(CPP_GRPC),$(CPP_ONNX),$(CPP_TYPE),)

cpp-conda:
	$(call cpp-build,build/cpp-conda,conda,OFF,None,)

cpp-gazebo: gazebo
	$(MAKE) cpp-conda
	cmake --install build/cpp-conda --prefix build/cpp-gazebo/client
	$(call cmake-build,sims/cpp/gazebo,build/cpp-gazebo,-Wno-dev \
		-DCMAKE_PREFIX_PATH="$(CURDIR)/build/cpp-gazebo/client;$(CURDIR)/$(GAZEBO)")

CPP_SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all -g1 -D_GLIBCXX_ASSERTIONS

cpp-asan:
	$(call cpp-build,build/cpp-asan,system,$(CPP_ONNX),None,$(CPP_SANITIZERS) -Werror)

# It leaves `make test` what that needs: build/cpp, and the system for Gazebo.
cpp-ci: setup
	$(MAKE) cpp cpp-asan cpp-gazebo CPP_GRPC=system CPP_ONNX=ON
	BRIDGE_CPP_BUILD=build/cpp-asan $(BIN)/python -m pytest -n 2 tests/client/cpp/test_cpp_client.py
	BRIDGE_CPP_BUILD=build/cpp-conda $(BIN)/python -m pytest -n 2 tests/client/cpp/test_cpp_client.py
