"""The project's checks. `nox -l` lists them, and docs/development.md says when to run which."""

import shutil
from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]

PYTHONS = ["3.11", "3.12", "3.13"]
PYTEST = ["pytest", "-n", "auto"]
TENSORFLOW = "tensorflow-cpu"
TRAINING = ["torch==2.13.0", "grain"]
OLDEST = ["fsspec==2025.12.0", "s3fs==2025.12.0", "gcsfs==2025.12.0"]
SANITIZE = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@nox.session(python=PYTHONS)
def tests(session: nox.Session) -> None:
    """The test suite on each supported Python."""
    session.install("-e", ".[test]")
    session.run(*PYTEST, *session.posargs)


@nox.session
def oldest(session: nox.Session) -> None:
    """The tests that touch storage, on the oldest supported fsspec, s3fs and gcsfs."""
    session.install("-e", ".[test]", *OLDEST)
    folders = ["storage", "records", "dataset", "index/test_storing.py", "test_filesystem.py"]
    paths = session.posargs or [f"tests/{name}" for name in folders]
    # That fsspec's zip filesystem is no oracle: it lists a file as empty, and misses some in find.
    session.run(*PYTEST, "-k", "not those_of_a_zip_file", *paths)


@nox.session
def tensorflow(session: nox.Session) -> None:
    """TensorFlow as the oracle, in both directions."""
    session.install("-e", ".[test]", TENSORFLOW)
    session.run("python", "-c", "import tensorflow")
    session.run(*PYTEST, "-m", "tensorflow", *session.posargs)


@nox.session
def training(session: nox.Session) -> None:
    """PyTorch's and Grain's loaders on our datasets."""
    session.install("-e", ".[test]", *TRAINING)
    session.run("pytest", "-m", "training", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on all code, mypy on the source, and the check that imports point downward."""
    session.install(
        "-e", ".[all]", "ruff", "mypy", "import-linter", "ml_dtypes", "types-protobuf", "types-tqdm"
    )
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/."""
    session.install("mkdocs<2", "mkdocstrings-python", "ruff")
    session.run("mkdocs", "build", "--strict")


@nox.session
def package(session: nox.Session) -> None:
    """Install a wheel, an sdist and a git URL in turn, and run the demo outside the checkout."""
    root, scratch = Path.cwd(), Path(session.create_tmp()).resolve()
    session.install("build", "aiobotocore", "s3fs", "moto[s3]", "flask", "flask-cors")
    session.run("python", "-m", "build", "--outdir", scratch, silent=True)
    session.chdir(scratch)
    for source in (*scratch.glob("*.whl"), *scratch.glob("*.tar.gz"), f"git+{root.as_uri()}"):
        session.install(str(source))
        check = "import tfrecord_fs._kernels._framing, tfrecord_fs._kernels._example"
        session.run("python", "-c", check)
        session.run("tfrecord-fs", "--version")
        session.run("python", root / "examples" / "demo.py")
        session.run("python", "-m", "pip", "uninstall", "--yes", "--quiet", "tfrecord-fs")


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
    session.install("atheris", source, env=compiler)
    folder = session.run("python", "-c", "import atheris; print(atheris.path())", silent=True)
    env = {"LD_PRELOAD": f"{folder.strip()}/asan_with_fuzzer.so", "ASAN_OPTIONS": "detect_leaks=0"}
    session.run("python", "-W", "error::UserWarning", "fuzz/index.py", *flags, env=env)


@nox.session(python="3.11")
def benchmarks(session: nox.Session) -> None:
    """Run all benchmarks and write docs/performance.md, or print the suites given."""
    session.install("-e", ".[test]", TENSORFLOW, *TRAINING, "array-record", "matplotlib")
    session.install("cython<3.1", "setuptools", "wheel")
    session.install("--no-build-isolation", "tfr-reader")
    session.install("tfrecord")
    # tfx-bsl needs an older TensorFlow and protobuf, so it gets an environment of its own.
    tfx_python = Path(session.create_tmp(), "tfx", "bin", "python").absolute()
    session.run("python", "-m", "venv", tfx_python.parent.parent)
    session.run(tfx_python, "-m", "pip", "install", "-q", "tfx-bsl", "tensorflow", external=True)
    peers = {"TFX_BSL_PYTHON": str(tfx_python), "TFRECORD_PYTHON": f"{session.bin}/python"}
    session.run("python", "-m", "benchmarks", *session.posargs, env=peers)
