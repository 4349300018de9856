"""Maps the top-level folders into the `glueball` package, and builds the Cython modules."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

LAYERS = ["pyx", "backends", "nd", "graph", "formats", "blocks", "train", "models", "compat"]
FOLDERS = {"glueball": "api", **{f"glueball.{name}": name for name in LAYERS}}
TREE = Path("build/tree")
NATIVE = Path("pyx/cpu")
MODULES = sorted([*Path("pyx").glob("*.pyx"), *Path("backends").glob("*.pyx")])
MODULES.sort(key=lambda source: source.stem != "kernels")  # the longest job first, so that no core idles at the end

# None of these changes a value: the errno and trap flags only let sqrt and comparisons vectorise.
FLAGS = [
    "-std=c++17",
    "-O3",
    "-g0",
    "-falign-loops=32",  # or where a short loop happens to lie changes its speed by up to a third
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fvisibility=hidden",
    "-pthread",
    "-Wno-unused-function",  # Cython emits some
]
# For `make test-sanitized`: bounds checks in Cython and the C++ containers, and the compiler's sanitizers.
IS_SANITIZED = bool(os.environ.get("GLUEBALL_SANITIZE"))
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] * IS_SANITIZED
if IS_SANITIZED:
    FLAGS += [*SANITIZERS, "-O1", "-g1", "-D_GLIBCXX_ASSERTIONS"]
# For `.ci/run`: a source file that has to compile, but whose instructions this processor cannot run.
UNOPTIMIZED = os.environ.get("GLUEBALL_UNOPTIMIZED")


def link_tree() -> None:
    """Show the folders as one package, to `cimport` and to type checkers."""
    package = TREE / "glueball"
    shutil.rmtree(package, ignore_errors=True)
    package.mkdir(parents=True)
    entries = [entry for entry in Path("api").iterdir() if entry.name != "__pycache__"]
    for entry in [*entries, *(Path(folder) for folder in FOLDERS.values() if folder != "api")]:
        (package / entry.name).symlink_to(os.path.relpath(entry, package), target_is_directory=entry.is_dir())


def packages() -> list[str]:
    return [
        ".".join([package, *marker.parent.relative_to(folder).parts])
        for package, folder in FOLDERS.items()
        for marker in sorted(Path(folder).rglob("__init__.py"))
    ]


def extension(source: Path) -> Extension:
    native_sources = sorted(NATIVE.glob("*.cpp")) if source.stem == "kernels" else []
    headers = {"kernels": "*.hpp", "memory": "allocator.hpp"}.get(source.stem)
    return Extension(
        f"glueball.{source.parent}.{source.stem}",
        [str(path) for path in (source, *native_sources)],
        depends=[str(path) for path in NATIVE.glob(headers)] if headers else [],
        language="c++",
        include_dirs=[str(NATIVE), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("CYTHON_CLINE_IN_TRACEBACK", "0")],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread", *SANITIZERS],
    )


class ParallelBuild(build_ext):
    """Compiles source files side by side; setuptools would take one module's instruction sets in turn."""

    def build_extensions(self) -> None:
        compile_sources = self.compiler.compile
        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def compile_one(source: str, extra_postargs: list[str], **options: object) -> list[str]:
                flags = [*extra_postargs, "-O0"] if source == UNOPTIMIZED else extra_postargs
                return compile_sources([source], extra_postargs=flags, **options)

            def compile_each(sources: list[str], **options: object) -> list[str]:
                jobs = [pool.submit(compile_one, source, **options) for source in sources]
                return [job.result()[0] for job in jobs]

            self.compiler.compile = compile_each
            self.parallel = len(self.extensions)
            super().build_extensions()


link_tree()
setup(
    packages=packages(),
    package_dir=FOLDERS,
    package_data={
        "glueball": ["py.typed"],
        "glueball.pyx": ["*.pyi", "cpu/*.hpp"],  # the GPU compiles some of the headers
        "glueball.backends": ["*.pyi"],
        "glueball.backends.cuda": ["source/*.cuh"],
    },
    include_package_data=False,
    cmdclass={"build_ext": ParallelBuild},
    ext_modules=cythonize(
        list(map(extension, MODULES)),
        include_path=[str(TREE)],
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "wraparound": False, "boundscheck": IS_SANITIZED},
    ),
)
