"""The project's checks. `nox -l` lists them, and docs/development.md says when to run which.

`.ci/run` runs every session that has the tag "ci", in the order of this file. To add one, call
`install` with what it needs and `run_pytest` with its marker, as `tensorflow` does.
"""

import functools
import os
import re
import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
nox.options.default_venv_backend = "uv"  # uv links files from its cache, so environments are cheap.

# uv compiles no bytecode, so Python has to keep what it compiles on first import.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

ROOT = Path(__file__).parent.resolve()
BUILT = ROOT / ".nox" / "built"
PYTHONS = ["3.11", "3.12", "3.13"]
TENSORFLOW = "tensorflow-cpu"
TFDS = ["tensorflow-datasets==4.9.10", "importlib-resources", "pillow", "pydub", "imageio-ffmpeg"]
TORCH = "torch==2.13.0"
AZURITE = "azurite@3"
OLDEST = ["fsspec", "s3fs", "gcsfs", "dask", "pyarrow", "pandas", "numpy"]
OWN_SESSIONS = "azure or browser or ray or spark or tensorflow or tfds or training"  # markers
SANITIZE = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
HAS_KERNELS = "import tfrecord_fs._kernels._framing, tfrecord_fs._kernels._example"


def wheel(session: nox.Session) -> Path:
    """The abi3 wheel. The first session that needs it builds the sdist, and the wheel from that."""
    folder = empty_folder("dist")
    if not any(folder.glob("*.whl")):
        # A wheel serves the Python that built it and all later ones.
        build = ["build", "--python", PYTHONS[0], "--out-dir", folder, ROOT]
        session.run("uv", *build, silent=True)
    return next(folder.glob("*.whl"))


@functools.cache
def empty_folder(name: str) -> Path:
    """A folder that the sessions share. It is emptied once in each run of nox."""
    shutil.rmtree(BUILT / name, ignore_errors=True)
    (BUILT / name).mkdir(parents=True)
    return BUILT / name


def install(session: nox.Session, *requirements: str, extra: str = "test") -> None:
    """Install the wheel with one of its extras, and other requirements."""
    session.install("--reinstall-package=tfrecord-fs", f"{wheel(session)}[{extra}]", *requirements)
    with session.chdir(BUILT):
        session.run("python", "-c", HAS_KERNELS)


def install_torch(session: nox.Session) -> None:
    """Install PyTorch with pip, since uv ignores the pip settings that select a CPU build."""
    session.install("pip")
    session.run("python", "-m", "pip", "install", "--no-compile", TORCH, silent=True)


def leave_the_source(session: nox.Session) -> None:
    """Move to a copy of the checkout without the package, which would hide the installed wheel."""
    folder = empty_folder("checkout")
    if not any(folder.iterdir()):
        left_out = ["tfrecord_fs", "build", "site", "*.egg-info", ".*"]
        for path in ROOT.iterdir():
            if not any(map(path.match, left_out)):
                (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
    session.chdir(folder)


def run_pytest(session: nox.Session, *arguments: str, workers: str = "auto") -> None:
    """Test the installed wheel. What follows `--` on nox's command line goes to pytest too."""
    leave_the_source(session)
    session.run("pytest", "-n", workers, "--dist", "worksteal", *arguments, *session.posargs)


def oldest_allowed(name: str) -> str:
    """A pin to the lower bound that pyproject.toml gives a library."""
    bound = re.search(rf'"{name}(\[.*?\])?>=([\d.]+)', (ROOT / "pyproject.toml").read_text())
    return f"{name}=={bound[2]}"


@nox.session(tags=["ci"])
def lint(session: nox.Session) -> None:
    """ruff on all code, mypy on the source, and the check that imports point downward."""
    stubs = ["ml_dtypes", "types-protobuf", "types-tqdm"]
    install(session, "ruff", "mypy", "import-linter", *stubs, extra="all")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(tags=["ci"])
def docs(session: nox.Session) -> None:
    """Build the manual into site/."""
    session.install("mkdocs<2", "mkdocstrings-python", "ruff")
    session.run("mkdocs", "build", "--strict")


@nox.session(tags=["ci"])
def package(session: nox.Session) -> None:
    """Install the sdist's wheel and a git URL in turn, and try the demo and the viewer."""
    session.install("aiobotocore", "s3fs", "moto[s3]", "flask", "flask-cors")
    session.chdir(session.create_tmp())
    for source in (wheel(session), f"git+{ROOT.as_uri()}"):
        session.install("--reinstall-package=tfrecord-fs", f"tfrecord-fs @ {source}")
        session.run("python", "-c", HAS_KERNELS)
        session.run("tfrecord-fs", "--version")
        session.run("python", ROOT / "examples" / "demo.py")
        session.run("python", ROOT / "tests" / "viewer" / "installed.py")


@nox.session(python=PYTHONS)
def tests(session: nox.Session) -> None:
    """The default tests on each supported Python."""
    install(session)
    run_pytest(session)


@nox.session(tags=["ci"])
def slow(session: nox.Session) -> None:
    """The tests with gigabyte inputs, long sweeps or long waits."""
    install(session)
    run_pytest(session, "-m", f"slow and not ({OWN_SESSIONS})")


@nox.session(tags=["ci"])
def oldest(session: nox.Session) -> None:
    """The storage, table and Dask tests on the oldest supported versions of those libraries."""
    install(session, *map(oldest_allowed, OLDEST))
    names = ["storage", "records", "dataset", "tables", "dask_cluster"]
    names += ["index/test_storing.py", "test_filesystem.py"]
    paths = " ".join(f"tests/{name}" for name in names)
    # That fsspec's zip filesystem is no oracle: it lists a file as empty, and misses some in find.
    markers = f"(matrix or not slow) and not ({OWN_SESSIONS})"
    run_pytest(session, "-o", f"testpaths={paths}", "-k", "not those_of_a_zip_file", "-m", markers)


@nox.session(tags=["ci"])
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


@nox.session(tags=["ci"])
def browser(session: nox.Session) -> None:
    """The viewer's page in a browser. Needs chromium on the PATH."""
    install(session, "playwright")
    run_pytest(session, "-m", "browser", workers="0")  # All tests share one browser.


@nox.session(tags=["ci"])
def training(session: nox.Session) -> None:
    """PyTorch's and Grain's loaders on our datasets."""
    install(session, "grain")
    install_torch(session)
    session.install("--no-deps", "torchdata")  # Its dependencies would replace the CPU build.
    run_pytest(session, "-m", "training", workers="0")  # The loaders start their own processes.


@nox.session(tags=["ci"])
def tensorflow(session: nox.Session) -> None:
    """TensorFlow and TensorFlow Datasets as the oracles, in both directions."""
    install(session, TENSORFLOW, *TFDS)
    # Without these, the tests would be skipped and not fail.
    session.run("python", "-c", "import tensorflow, tensorflow_datasets")
    run_pytest(session, "-m", "tensorflow or tfds")


@nox.session(tags=["ci"])
def ray(session: nox.Session) -> None:
    """Reading and writing on one Ray instance, which the tests start on loopback."""
    install(session, extra="test,ray")
    run_pytest(session, "-m", "ray", workers="0")


@nox.session(tags=["ci"])
def spark(session: nox.Session) -> None:
    """Reading and writing on one Spark session, which the tests start on loopback. Needs Java."""
    install(session, extra="test,spark")
    run_pytest(session, "-m", "spark", workers="0")


@nox.session
@nox.parametrize("target", ["framing", "example", "index"], ids=["framing", "example", "index"])
def fuzz(session: nox.Session, target: str) -> None:
    """Fuzz under AddressSanitizer and UBSan, for 600 seconds or as many as given. Needs clang."""
    scratch = Path(session.create_tmp()).resolve()
    seconds = session.posargs[0] if session.posargs else "600"
    flags = [f"-max_total_time={seconds}", "-seed=1", "-timeout=20", f"-artifact_prefix={scratch}/"]
    flags += ["-verbosity=0", "-print_final_stats=1"]
    flags += [f"-seed_inputs={path}" for path in Path("fuzz").glob(f"{target}.seed")]
    if target != "index":
        kernels = Path("tfrecord_fs/_kernels", target).glob("*.c")
        sources = [path for path in kernels if not path.name.startswith("binding")]
        build = ["clang", *SANITIZE, "-fsanitize=fuzzer", f"fuzz/{target}.c", *sources]
        session.run(*build, "-o", scratch / target, external=True)
        session.run(scratch / target, *flags, external=True)
        return
    # A copy is built, so that no sanitized object file is left for an ordinary build to reuse.
    unwanted = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info")
    source = shutil.copytree(".", scratch / "source", ignore=unwanted, dirs_exist_ok=True)
    compiler = {"CC": "clang", "CFLAGS": " ".join([*SANITIZE, "-fsanitize=fuzzer-no-link"])}
    session.install("--reinstall-package=tfrecord-fs", "atheris", source, env=compiler)
    folder = session.run("python", "-c", "import atheris; print(atheris.path())", silent=True)
    env = {"LD_PRELOAD": f"{folder.strip()}/asan_with_fuzzer.so", "ASAN_OPTIONS": "detect_leaks=0"}
    session.run("python", "-W", "error::UserWarning", "fuzz/index.py", *flags, env=env)


@nox.session(python="3.11", venv_backend="venv")
def benchmarks(session: nox.Session) -> None:
    """Run the benchmark suites given, or all, and write their sections of docs/performance.md."""
    session.install("-e", ".[test]", TENSORFLOW, TORCH, "grain", "array-record", "matplotlib")
    session.install(*TFDS)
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
    session.install("--no-deps", "--target", str(streaming), "mosaicml-streaming==0.13.0", *needs)
    peers["STREAMING_PATH"] = str(streaming)
    session.run("python", "-m", "benchmarks", *session.posargs, env=peers)
