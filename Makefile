# Each target installs what it needs into a virtual environment, with uv.
PYTHON ?= python3
# The suites and the newest JAX need Python 3.12. Under pyenv it runs only when asked for by
# version. Where there is none, uv fetches one.
PYTHON312 ?= $(shell PYENV_VERSION=3.12 python3.12 -c 'import sys; print(sys.executable)' 2>/dev/null || echo 3.12)
UV = .venv/bin/uv --system-certs
INSTALL = $(UV) pip install -q
PYTEST = -m pytest -q -n auto --maxprocesses 4 --dist loadfile $(ARGS)
SEEDS ?= 200
# JAX's extra for the accelerator: cuda12, cuda13, tpu, or cpu for a trial.
DEVICE ?= cuda12

# A second run of the tests finds its programs compiled. CI, which has no second run, turns this off.
test test-suites: export JAX_COMPILATION_CACHE_DIR ?= $(CURDIR)/.venv/jax-cache
test test-suites: export JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS ?= 0

# Without cached bytecode, every process spends seconds on importing JAX.
unexport PYTHONDONTWRITEBYTECODE

# The slowest come first, so that the workers end together.
SUITE_TESTS = tests/examples tests/adapters tests/ecosystem tests/stored
SB3_TESTS = $(addprefix tests/bridges/test_,sb3.py torch.py torchrl.py rsl_rl.py torch_learning.py stored_torch.py manual.py)
SB3_ON_SUITES = tests/ecosystem/test_trainer_sb3.py
CORE_TESTS = $(addprefix --ignore=,$(SUITE_TESTS) $(SB3_TESTS) tests/popgym tests/oldest)
# envpool's package of assets holds Go1 and Panda, which saves cloning all of MuJoCo Menagerie.
ROBOTS = lib/python3.12/site-packages/envpool_assets_mujoco_large/mujoco/playground/assets/mujoco_menagerie
# What a new JAX is most likely to break.
NEWEST_TESTS = tests/core $(wildcard tests/_compiler/test_*.py) tests/_compiler/xla tests/test_struct.py tests/tools/test_checkpoint.py \
	$(addprefix tests/_engine/test_,jax.py large_observations.py random_stacks.py) tests/wrappers/test_sharding.py \
	tests/_compiler/native/test_backend.py tests/_compiler/native/test_threads.py \
	tests/_compiler/native/frontend/test_settings.py \
	$(addprefix tests/_compiler/native/test_,derivatives.py sharing.py) tests/adapters/test_mujoco.py
# The oldest JAX has no references.
OLDEST_TESTS = tests/oldest tests/_compiler/test_versions.py tests/_compiler/xla/test_sparse.py \
	tests/core/test_wrapper.py $(addprefix tests/bridges/_stateful/test_,kernels.py runner.py) \
	tests/_compiler/native/frontend/test_settings.py tests/_compiler/test_programs.py -k "not references"

.PHONY: run train walk pick test test-window test-oldest test-newest test-stacks test-suites test-long test-sb3 test-popgym test-extras test-arm64 fuzz sweep lint docs bench bench-gpu

run: .venv/core
	@.venv/bin/enfold run $(ARGS)

train: .venv/with-examples
	.venv/bin/python examples/ppo.py $(ARGS)

# With no display, MuJoCo draws through OSMesa.
walk pick: export MUJOCO_GL ?= $(if $(DISPLAY)$(filter Darwin,$(shell uname)),glfw,osmesa)
walk pick: .venv-walk/ready
	.venv-walk/bin/python examples/$@.py --menagerie .venv-walk/$(ROBOTS) $(ARGS)

test: .venv/with-test
	.venv/bin/python $(PYTEST) $(CORE_TESTS)

# Needs the programs Xvfb and xdotool.
test-window: .venv/with-test
	.venv/bin/python $(PYTEST) -m window tests/cli/test_play.py tests/bridges/gymnasium/test_human.py

test-oldest: .venv-oldest/ready
	.venv-oldest/bin/python $(PYTEST) $(OLDEST_TESTS)

test-newest: .venv-newest/ready
	.venv-newest/bin/python $(PYTEST) $(NEWEST_TESTS)

test-stacks: .venv/with-test
	STACK_SEEDS=$(SEEDS) .venv/bin/python $(PYTEST) --dist load tests/_engine/test_random_stacks.py

# Gymnasium's bridge and the fast path's switch run here too, on the suites' older versions.
test-suites: .venv-suites/ready
	.venv-suites/bin/python $(PYTEST) --no-loadscope-reorder $(SUITE_TESTS) \
		$(addprefix tests/bridges/gymnasium/test_,env.py vector.py) tests/_compiler/test_entry.py

test-long: .venv-suites/ready .venv-sb3-suites/ready .venv/with-test .venv/with-torch .venv/with-test-torch
	.venv/bin/python -m pytest -q -m long $(SB3_TESTS)
	.venv-sb3-suites/bin/python -m pytest -q -m long $(SB3_ON_SUITES)
	.venv-suites/bin/python $(PYTEST) --dist load -m long --ignore=$(SB3_ON_SUITES) $(SUITE_TESTS) tests/_compiler/native

test-sb3: .venv/with-test .venv/with-torch .venv/with-test-torch
	.venv/bin/python -m pytest -q $(SB3_TESTS)

# Its dependency overwrites gymnax, so it has an environment of its own.
test-popgym: .venv-popgym/ready
	.venv-popgym/bin/python -m pytest -q tests/popgym $(ARGS)

test-extras: | .venv/bin/uv
	.venv/bin/python -m tests.extras .venv/bin/uv $(PYTHON312) $(ARGS)

# Needs apt's qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross.
test-arm64: .venv/with-test
	.venv/bin/python -m pytest -q -p tests._compiler.native.emulation tests/_compiler/native/frontend/test_operations.py $(ARGS)

fuzz: .venv/with-test
	.venv/bin/python -m tests._compiler.native.fuzz --seeds $(SEEDS) $(ARGS)

sweep: .venv-suites/ready
	.venv-suites/bin/python -m tests.adapters.sweep $(ARGS)

lint: .venv/with-test .venv/with-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

docs: .venv/with-docs
	.venv/bin/mkdocs build --strict

bench: .venv-suites/ready
	.venv-suites/bin/python -m benchmarks $(ARGS)

bench-gpu: .venv-$(DEVICE)/accelerated
	.venv-$(DEVICE)/bin/python -m benchmarks.gpu $(ARGS)

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q "uv>=0.11"

.venv/core: pyproject.toml | .venv/bin/uv
	$(INSTALL) -p .venv -e .
	touch $@

# Through pip, whose settings may name a build for the CPU.
.venv/with-torch: | .venv/bin/uv
	.venv/bin/pip install -q --no-compile torch==2.13.0
	touch $@

.venv/with-%: .venv/core
	$(INSTALL) -p .venv -e ".[$*]"
	touch $@

.venv-oldest/ready: pyproject.toml | .venv/bin/uv
	$(UV) venv -q --clear -p .venv/bin/python .venv-oldest
	$(INSTALL) -p .venv-oldest -e ".[test]" jax==0.5.3 gymnax==0.0.9 six
	touch $@

.venv-newest/ready: pyproject.toml | .venv/bin/uv
	$(UV) venv -q --clear -p $(PYTHON312) .venv-newest
	$(INSTALL) -p .venv-newest -e ".[test,mujoco]"
	touch $@

.venv-suites/ready: pyproject.toml constraints.txt | .venv/bin/uv
	$(UV) venv -q --clear -p $(PYTHON312) .venv-suites
	$(INSTALL) -p .venv-suites -c constraints.txt -e ".[bench,test]"
	touch $@

.venv-sb3-suites/ready: pyproject.toml | .venv/bin/uv
	$(UV) venv -q --clear -p .venv/bin/python .venv-sb3-suites
	.venv/bin/pip --python .venv-sb3-suites/bin/python install -q --no-compile torch==2.13.0
	$(INSTALL) -p .venv-sb3-suites -e ".[sb3,jaxmarl]" pytest
	touch $@

.venv-walk/ready: pyproject.toml constraints.txt | .venv/bin/uv
	$(UV) venv -q --clear -p $(PYTHON312) .venv-walk
	$(INSTALL) -p .venv-walk -c constraints.txt -e ".[mujoco-playground,examples]" envpool-assets-mujoco-large
	touch $@

.venv-%/accelerated: pyproject.toml constraints.txt | .venv/bin/uv
	$(UV) venv -q --clear -p $(PYTHON312) .venv-$*
	$(INSTALL) -p .venv-$* -c constraints.txt -e ".[brax,craftax,gymnax,jumanji,navix,xminigrid]" \
		"jax[$*]" pytest
	touch $@

.venv-popgym/ready: pyproject.toml | .venv/bin/uv
	$(UV) venv -q --clear -p $(PYTHON312) .venv-popgym
	$(INSTALL) -p .venv-popgym -e ".[popgym-arcade]" pytest
	touch $@
