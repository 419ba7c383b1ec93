# Everything runs inside a conda environment that the first build creates. Nothing needs activating.
TARE_ENV ?= $(CURDIR)/.env
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool) 2>/dev/null)))
TENSORRT_RTX := 1.7.1.116
POLYGRAPHY := 0.53.6
JOBS ?= $(shell nproc)
export PATH := $(TARE_ENV)/bin:$(PATH)
export CCACHE_SLOPPINESS := pch_defines,time_macros,include_file_mtime,include_file_ctime

SOURCES = $(shell find include src cli python examples tests -name '*.h' -o -name '*.cpp')
TIDY ?= $(filter %.cpp,$(SOURCES))

# `make wheel PYTHON=/path/to/python3.12` builds for another Python, in a folder of its own.
BUILD := build$(if $(PYTHON),-$(notdir $(PYTHON)))

.PHONY: build python wheel archive install demo test test-full bench fuzz sanitize sanitize-asan sanitize-tsan lint format clean

build: build/build.ninja
	cmake --build build -j $(JOBS) --target tare_cli

# PYTHONPATH=build/site then gives `import tare`.
python: $(BUILD)/build.ninja
	cmake --build $(BUILD) -j $(JOBS) --target tare_cli _tare_stub
	cmake --install $(BUILD) --component python --prefix $(BUILD)/site > /dev/null

wheel: python
	python tools/package.py wheel $(BUILD) dist

archive: build
	python tools/package.py archive build dist

PREFIX ?= /usr/local
install: build
	cmake --build build -j $(JOBS) --target tare_shared
	cmake --install build --prefix "$(PREFIX)"

demo: build
	build/tare quantize examples/upscaler/upscaler.onnx --data examples/upscaler/images -o build/upscaler.int8.onnx

test: python $(TARE_ENV)/.tensorrt-rtx-$(TENSORRT_RTX) $(TARE_ENV)/.polygraphy-$(POLYGRAPHY)
	cmake --build build -j $(JOBS)
	build/tare_tests --gtest_brief=1
	python -m pytest -q -rs -m "not full"

test-full: test
	python -m pytest -q -rs -m full

# Hours for the whole grid; it resumes. For a part: make bench BENCH="--only det_fastestdet int8 modelopt-max"
BENCH ?= --large all
bench: build
	python bench/side_by_side.py --work build/bench --samples build/bench/samples --rows build/bench/rows.jsonl --table $(BENCH)

FUZZ_SECONDS ?= 60
FUZZ ?= arrays tables statistics plans logs
fuzz: build-asan/build.ninja
	cmake --build build-asan -j $(JOBS) --target tare_cli $(FUZZ:%=fuzz_%)
	python tests/fuzz/seeds.py build-asan/tare build-asan/corpus
	cd build-asan && for name in $(FUZZ); do \
	  ./fuzz_$$name corpus/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 -verbosity=0 -print_funcs=0 -print_final_stats=1 || exit 1; done

sanitize: sanitize-asan sanitize-tsan

# The Python module, the packages and the benchmark are left out: they need the ordinary build.
TESTS_asan ?= $(foreach name,python docs packages bench,--ignore tests/test_$(name).py)
TESTS_tsan ?= tests/test_random_graphs.py tests/test_quantize.py tests/test_calibrate.py tests/test_compare.py
sanitize-asan sanitize-tsan: sanitize-%: build-%/build.ninja
	cmake --build build-$* -j $(JOBS) --target tare_cli tare_tests
	build-$*/tare_tests --gtest_brief=1
	TARE_SANITIZED=build-$* python -m pytest -q -rs -m "not full" $(TESTS_$*)

# A finding must not look like one of the command's own exit codes. The libraries are not instrumented.
fuzz sanitize-asan sanitize-tsan: export ASAN_OPTIONS := exitcode=99:allow_addr2line=1:allocator_may_return_null=1
fuzz sanitize-asan sanitize-tsan: export UBSAN_OPTIONS := exitcode=99:allow_addr2line=1:print_stacktrace=1
fuzz sanitize-asan: export LSAN_OPTIONS := suppressions=$(CURDIR)/tests/leaks.supp:print_suppressions=0
sanitize-tsan: export TSAN_OPTIONS := exitcode=99:allow_addr2line=1:halt_on_error=1:ignore_noninstrumented_modules=1

lint: python
	@clang-format --dry-run --Werror $(SOURCES)
	@# Two types of one name link without a word, and then share their destructors.
	@! grep -rhoP '^(struct|class) \K\w+(?= [:{])' include src --include='*.h' | sort | uniq -d | grep . || { echo "is defined twice"; exit 1; }
	ruff check . && ruff format --check .
	mypy
	python tools/tidy.py -j $(JOBS) build $(TIDY)

format: $(TARE_ENV)/.ready
	@clang-format -i $(SOURCES)
	ruff check --fix --quiet . ; ruff format --quiet .

clean:
	rm -rf build build-* dist

COMPILER = $$(ls "$(TARE_ENV)"/bin/*-conda-*-g++)
build-asan/build.ninja build-tsan/build.ninja: COMPILER = $(TARE_ENV)/bin/clang++-22
build-asan/build.ninja: CONFIGURE = -DTARE_PYTHON=OFF -DTARE_SANITIZE=address,undefined
build-tsan/build.ninja: CONFIGURE = -DTARE_PYTHON=OFF -DTARE_SANITIZE=thread
%/build.ninja: | $(TARE_ENV)/.ready
	cmake -S . -B $* -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$(TARE_ENV)" \
	  -DPython_EXECUTABLE="$$(command -v "$(or $(PYTHON),python)")" \
	  -DCMAKE_CXX_COMPILER="$(COMPILER)" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache $(CONFIGURE)

# An environment that you name in TARE_ENV is created if it is missing, but never updated.
$(TARE_ENV)/.ready: $(if $(filter file,$(origin TARE_ENV)),environment.yml)
	@test -n "$(CONDA)" || { echo "Tare builds with micromamba, mamba or conda; get one at https://mamba.readthedocs.io"; exit 2; }
	"$(CONDA)" env $(if $(wildcard $(TARE_ENV)/conda-meta),update,create -y) -q -p "$(TARE_ENV)" -f environment.yml
	touch "$@"

# NVIDIA's builder runs without a GPU and judges the TensorRT rules and outputs in the tests. It is for x86-64 only.
$(TARE_ENV)/.tensorrt-rtx-$(TENSORRT_RTX): | $(TARE_ENV)/.ready
	python -m pip install -q "tensorrt-rtx==$(TENSORRT_RTX); platform_machine == 'x86_64'"
	touch "$@"

$(TARE_ENV)/.polygraphy-$(POLYGRAPHY): | $(TARE_ENV)/.ready
	python -m pip install -q "polygraphy==$(POLYGRAPHY)"
	touch "$@"
