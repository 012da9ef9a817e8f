"""The project's checks. `nox -l` lists them, and docs/development.md says when to run which.

`.ci/run` runs the sessions tagged "all-cores" beside those tagged "one-core", each group in the
order of this file. To add one, call `install` with what it needs and `run_pytest` with its marker,
as `tensorflow` does.
"""

import atexit
import functools
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.10.14"
nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "uv"  # uv links files from its cache, so environments are cheap.
nox.options.download_python = "never"  # The session `python` provides the missing ones.
nox.options.error_on_missing_interpreters = True

ROOT = Path(__file__).parent.resolve()
INTERPRETERS = ROOT / ".nox" / "interpreters"
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
FREE_THREADED = "3.14t"
TENSORFLOW = "tensorflow-cpu"
TFDS = ["tensorflow-datasets==4.9.10", "importlib-resources", "pillow", "pydub", "imageio-ffmpeg"]
TORCH = "torch==2.13.0"
AZURITE = "azurite@3"
OLDEST = ["fsspec", "s3fs", "gcsfs", "dask", "pyarrow", "pandas", "numpy"]
OWN_SESSIONS = "azure or browser or ray or spark or tensorflow or tfds or training"  # markers
HAS_KERNELS = "from tfrecord_fs._formats.kernels import _example, _framing, _message"
DEMO_NEEDS = ["aiobotocore", "s3fs", "moto[s3]", "flask", "flask-cors"]
KERNEL_TESTS = [
    "tests/test_platforms.py",
    "tests/formats/framing/test_kernels.py",
    "tests/formats/example",
    "tests/formats/message",
]
KERNEL_TESTS_NEED = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]

# uv compiles no bytecode, so Python has to keep what it compiles on first import.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["PATH"] = os.pathsep.join([str(INTERPRETERS / "bin"), os.environ["PATH"]])


@functools.cache
def scratch(name: str) -> Path:
    """A folder, at first empty, that the sessions of this run of nox share until it ends."""
    (ROOT / ".nox").mkdir(exist_ok=True)
    folder = tempfile.mkdtemp(prefix=f"{name}-", dir=ROOT / ".nox")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def copy_of_checkout(*left_out: str) -> Path:
    """The checkout without hidden files, what was built in it, and the names given."""
    built = ["build", "dist", "site", "__pycache__", "*.egg-info", "*.so", "*.pyd"]
    folder = scratch("-".join(["checkout", *left_out]))
    ignore = shutil.ignore_patterns(".*", *built, *left_out)
    return shutil.copytree(ROOT, folder, ignore=ignore, dirs_exist_ok=True)


def sdist(session: nox.Session) -> Path:
    """The sdist. It is built in a copy, so that two runs of nox can work side by side."""
    folder = scratch("sdist")
    if not any(folder.glob("*.tar.gz")):
        session.run("uv", "build", "--sdist", "-o", folder, copy_of_checkout(), silent=True)
    return next(folder.glob("*.tar.gz"))


def wheel(session: nox.Session, name: str = "abi3", python: str = PYTHONS[0], **env: str) -> Path:
    """A wheel, built from the sdist once. An abi3 one serves its Python and all later ones."""
    folder = scratch(f"wheel-{name}")
    if not any(folder.glob("*.whl")):
        build = ["build", "--wheel", "--python", python, "-o", folder, sdist(session)]
        session.run("uv", *build, env=env, silent=True)
    return next(folder.glob("*.whl"))


def install(session: nox.Session, *requirements: str, extra: str = "test") -> None:
    """Install the wheel with one of its extras, and other requirements."""
    session.install("--reinstall-package=tfrecord-fs", f"{wheel(session)}[{extra}]", *requirements)
    session.run("python", "-P", "-c", HAS_KERNELS)


def install_torch(session: nox.Session) -> None:
    """Install PyTorch with pip, since uv ignores the pip settings that select a CPU build."""
    session.install("pip")
    session.run("python", "-m", "pip", "install", "--no-compile", TORCH, silent=True)


def leave_the_source(session: nox.Session) -> None:
    """Move to a copy of the checkout without the package, which would hide the installed wheel."""
    session.chdir(copy_of_checkout("tfrecord_fs"))


def run_pytest(session: nox.Session, *arguments: str, workers: str = "auto") -> None:
    """Test the installed wheel. What follows `--` on nox's command line goes to pytest too."""
    leave_the_source(session)
    session.run("pytest", "-n", workers, "--dist", "worksteal", *arguments, *session.posargs)


def oldest_allowed(name: str) -> str:
    """A pin to the lower bound that pyproject.toml gives a library."""
    bound = re.search(rf'"{name}(\[.*?\])?>=([\d.]+)', (ROOT / "pyproject.toml").read_text())
    return f"{name}=={bound[2]}"


def conda_create(session: nox.Session, prefix: Path, *arguments: str) -> None:
    """Make an environment from conda-forge."""
    options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge"]
    session.run("micromamba", "create", *options, *arguments, external=True, silent=True)


def is_on_path(version: str) -> bool:
    """Whether a Python of this version starts. A version manager's shim may exist and not work."""
    program = shutil.which(f"python{version}")
    if not program:
        return False
    build = subprocess.run([program, "-VV"], capture_output=True, text=True)
    return build.returncode == 0 and ("free-threading" in build.stdout) == version.endswith("t")


@nox.session(python=False)
@nox.parametrize("version", [nox.param(x, id=x) for x in [*PYTHONS, FREE_THREADED]])
def python(session: nox.Session, version: str) -> None:
    """Install this Python into .nox/ with micromamba, unless it is on the PATH."""
    if is_on_path(version):
        return
    if not shutil.which("micromamba"):
        session.error(
            f"python{version} is not on the PATH. Run `uv python install {version}`, "
            "or install micromamba, with which this session fetches it."
        )
    build = "python-freethreading" if version.endswith("t") else "python-gil"
    conda_create(session, INTERPRETERS / version, f"python={version.removesuffix('t')}", build)
    link = INTERPRETERS / "bin" / f"python{version}"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(INTERPRETERS / version / "bin" / link.name)


@nox.session(tags=["one-core"])
def lint(session: nox.Session) -> None:
    """ruff on all code, mypy on the source, and the check that imports point downward."""
    stubs = ["ml_dtypes", "types-protobuf", "types-tqdm"]
    install(session, "ruff", "mypy", "import-linter", *stubs, extra="all")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(tags=["one-core"])
def docs(session: nox.Session) -> None:
    """Build the manual into site/."""
    install(session, "mkdocs<2", "mkdocstrings-python", "ruff", extra="all")
    session.run("mkdocs", "build", "--strict")


@nox.session(tags=["one-core"])
def package(session: nox.Session) -> None:
    """Install the wheel, the sdist and a git URL in turn, and try the demo and the viewer."""
    session.install(*DEMO_NEEDS)
    for source in (wheel(session), sdist(session), f"git+{ROOT.as_uri()}"):
        session.chdir(tempfile.mkdtemp(dir=scratch("package")))
        session.install("--reinstall-package=tfrecord-fs", f"tfrecord-fs @ {source}")
        session.run("python", "-c", HAS_KERNELS)
        session.run("tfrecord-fs", "--version")
        session.run("python", ROOT / "examples" / "demo.py")
        session.run("python", ROOT / "tests" / "cli" / "viewer" / "installed.py")


@nox.session(python=PYTHONS, requires=["python({python})"])
def tests(session: nox.Session) -> None:
    """The default tests on each supported Python."""
    install(session)
    run_pytest(session)


@nox.session(python=PYTHONS[-1], requires=["python({python})"], tags=["all-cores"])
def newest(session: nox.Session) -> None:
    """The default tests on the newest Python."""
    tests(session)


@nox.session(python=FREE_THREADED, requires=["python({python})"], tags=["one-core"])
def free_threaded(session: nox.Session) -> None:
    """The kernels, shared iterators and writers, and the demo, on a Python without a GIL."""
    built = wheel(session, FREE_THREADED, python=f"{session.bin}/python")
    session.install("--reinstall-package=tfrecord-fs", built, *DEMO_NEEDS, *KERNEL_TESTS_NEED)
    threads = ["tests/storage/test_forks_and_threads.py"]
    threads += ["tests/writing/test_record_writer.py::test_threads_can_share_a_writer"]
    run_pytest(session, *KERNEL_TESTS, *threads, workers="0")
    session.run("python", "examples/demo.py")


@nox.session(python=PYTHONS[0], requires=["python({python})"], tags=["one-core"])
def arm(session: nox.Session) -> None:
    """The kernels' tests on a Python for 64-bit ARM. Needs qemu-user, ARM's gcc and micromamba."""
    compiler, version = "aarch64-linux-gnu-gcc", session.python
    home = Path(os.environ.get("ARM_PYTHON_HOME", INTERPRETERS / "arm")).resolve()
    program = home / "bin" / f"python{version}"
    if not program.exists():
        if "ARM_PYTHON_HOME" in os.environ or not shutil.which("micromamba"):
            session.error(
                f"set ARM_PYTHON_HOME to a Python {version} for ARM, or install micromamba"
            )
        conda_create(session, home, "--platform", "linux-aarch64", f"python={version}")
    cross = {"CC": compiler, "LDSHARED": f"{compiler} -shared"}
    cross |= {
        "CPPFLAGS": f"-I{home}/include/python{version}",
        "_PYTHON_HOST_PLATFORM": "linux-aarch64",
    }
    packages = scratch("arm-packages")
    # Bytecode is the same on every processor, and compiling it under emulation is slow.
    target = [
        "--target",
        packages,
        "--python-platform",
        "aarch64-manylinux_2_28",
        "--compile-bytecode",
    ]
    session.install(*target, wheel(session, "arm", **cross), *KERNEL_TESTS_NEED)

    # With -0 this script is `sys.executable`, so the processes that tests start are emulated too.
    emulated = Path(session.create_tmp(), "python").resolve()
    qemu = 'qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a72 -0 "$0"'
    emulated.write_text(f'#!/bin/sh\nexec {qemu} "{program}" "$@"\n')
    emulated.chmod(0o755)
    env = {"PYTHONHOME": str(home), "PYTHONPATH": str(packages)}
    leave_the_source(session)
    session.run(emulated, "tests/formats/framing/traced.py", env=env, external=True)
    # pytest would rewrite the source of every plugin that it finds, which is slow here too.
    pytest = ["-m", "pytest", "--disable-plugin-autoload", "-p", "pytest_timeout"]
    session.run(emulated, *pytest, *KERNEL_TESTS, *session.posargs, env=env, external=True)


@nox.session(tags=["all-cores"])
def slow(session: nox.Session) -> None:
    """The tests with gigabyte inputs, long sweeps or long waits."""
    install(session)
    run_pytest(session, "-m", f"slow and not ({OWN_SESSIONS})")


@nox.session(python=PYTHONS[0], requires=["python({python})"], tags=["all-cores"])
def oldest(session: nox.Session) -> None:
    """The storage, table and Dask tests on the oldest supported versions of those libraries."""
    install(session, *map(oldest_allowed, OLDEST))
    names = ["storage", "writing", "operations/records", "operations/tables", "datasets/dataset"]
    names += ["operations/convert/test_converting.py", "query/test_stored_schema.py"]
    names += ["shards/index/test_storing.py", "engines/dask", "engines/test_filesystem.py"]
    paths = " ".join(f"tests/{name}" for name in names)
    # That fsspec's zip filesystem is no oracle: it lists a file as empty, and misses some in find.
    markers = f"(matrix or not slow) and not ({OWN_SESSIONS})"
    run_pytest(session, "-o", f"testpaths={paths}", "-k", "not those_of_a_zip_file", "-m", markers)


@nox.session(tags=["one-core"])
def azure(session: nox.Session) -> None:
    """The tests of Azure Blob Storage, on the Azurite emulator. Needs npm."""
    install(session, "adlfs")
    folder = Path(session.create_tmp()).resolve()
    quietly = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
    session.run("npm", "install", "--prefix", folder, *quietly, AZURITE, external=True, silent=True)
    programs = folder / "node_modules" / ".bin"
    session.env["PATH"] = os.pathsep.join([session.bin, str(programs), os.environ["PATH"]])
    session.run(programs / "azurite-blob", "--version", external=True)
    run_pytest(session, "-m", "azure", workers="0")


@nox.session(tags=["one-core"])
def browser(session: nox.Session) -> None:
    """The viewer's page in a browser. Needs chromium on the PATH."""
    install(session, "playwright")
    run_pytest(session, "-m", "browser", workers="0")  # All tests share one browser.


@nox.session(tags=["one-core"])
def training(session: nox.Session) -> None:
    """The loader under PyTorch, Lightning, Accelerate, Transformers, Grain and JAX."""
    install(session, "grain", "jax")
    install_torch(session)
    session.install("--no-deps", "torchdata")  # Its dependencies would replace the CPU build.
    session.install(TORCH, "lightning", "accelerate", "transformers")
    run_pytest(session, "-m", "training", workers="0")  # The loaders start their own processes.


@nox.session(tags=["all-cores"])
def tensorflow(session: nox.Session) -> None:
    """TensorFlow and TensorFlow Datasets as the oracles, in both directions."""
    install(session, TENSORFLOW, *TFDS, "tensorboard", "tensorboardX")
    # Without these, the tests would be skipped and not fail.
    session.run("python", "-c", "import tensorflow, tensorflow_datasets")
    run_pytest(session, "-m", "tensorflow or tfds")


@nox.session(tags=["one-core"])
def ray(session: nox.Session) -> None:
    """Reading and writing on one Ray instance, which the tests start on loopback."""
    install(session, extra="test,ray")
    run_pytest(session, "-m", "ray", workers="0")


@nox.session(tags=["one-core"])
def spark(session: nox.Session) -> None:
    """Reading and writing on one Spark session, which the tests start on loopback. Needs Java."""
    install(session, extra="test,spark")
    run_pytest(session, "-m", "spark", workers="0")


@nox.session(python=PYTHONS[0], requires=["python({python})"], tags=["one-core"])
def fuzz(session: nox.Session) -> None:
    """A short, seeded run of every fuzzer. `-- --seconds 600` is a long one. Needs clang."""
    install(session, "atheris", "ml_dtypes", extra="all")
    session.run("python", "fuzz", *session.posargs)


@nox.session(python="3.11", venv_backend="venv")
def benchmarks(session: nox.Session) -> None:
    """Run the benchmark suites given, or all, and write their sections of docs/performance.md."""
    session.install("-e", ".[test]", TENSORFLOW, TORCH, "grain", "array-record", "matplotlib")
    session.install(*TFDS, "ptars", "tensorboard", "opencv-python-headless")
    session.install("-e", ".[ray,spark]")
    session.install("cython<3.1", "setuptools", "wheel")
    session.install("--no-build-isolation", "tfr-reader")
    session.install("tfrecord")
    # tfx-bsl needs an older TensorFlow and protobuf, so it gets an environment of its own.
    tfx_python = Path(session.create_tmp(), "tfx", "bin", "python").absolute()
    session.run("python", "-m", "venv", tfx_python.parent.parent)
    session.run(tfx_python, "-m", "pip", "install", "-q", "tfx-bsl", "tensorflow", external=True)
    peers = {"TFX_BSL_PYTHON": str(tfx_python), "TFRECORD_PYTHON": f"{session.bin}/python"}
    # Streaming needs an older NumPy. It sees this environment's packages, with its own on top.
    streaming = Path(session.create_tmp(), "streaming").absolute()
    needs = ["numpy<2.2", "Brotli", "catalogue", "python-snappy", "xxhash", "zstd"]
    # Streaming takes a file lock for each sample, which costs five times as much in filelock 4.
    needs += ["filelock==3.18.0"]
    session.install("--no-deps", "--target", str(streaming), "mosaicml-streaming==0.13.0", *needs)
    peers["STREAMING_PATH"] = str(streaming)
    session.run("python", "-m", "benchmarks", *session.posargs, env=peers)
