"""Make the wheel or the archive from a finished build. Both carry every library that they need but glibc.

Python loads them into one process with other copies of protobuf, OpenCV, OpenBLAS and libstdc++, some of which are
older and global. New file names would not keep those apart, so the bundled libraries' symbols are renamed too.
"""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PREFIX = Path(sys.prefix).resolve()
OPENED_AT_RUN_TIME = PREFIX / "lib/libonnxruntime.so.1"
LOOKED_UP_BY_NAME = {"OrtGetApiBase", "PyInit__tare"}
COMPILED_IN = {"cli11", "flatbuffers", "nanobind", "nlohmann_json", "xxhash"}
# A process must have one unwinder, so the system's comes first. The bundled one adds arithmetic that it may lack.
UNWINDER = "libgcc_s.so.1"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def binutils(tool: str) -> Path:
    return next(PREFIX.glob(f"bin/*-conda-linux-gnu-{tool}"))


def linked_libraries(programs: list[Path]) -> set[Path]:
    found = re.findall(r" => (.+) \(0x", run("ldd", OPENED_AT_RUN_TIME, *programs))
    return {Path(path).resolve() for path in [*found, OPENED_AT_RUN_TIME]}


def bundled_name(library: Path) -> str:
    return run("patchelf", "--print-soname", library).strip().replace("lib", "libtare-", 1)


def symbols(*files: Path) -> set[str]:
    """Those that the files export, without the absolute ones that name versions."""
    table = run(binutils("nm"), "--dynamic", "--defined-only", *files)
    return set(re.findall(r"^\w+ [^A] ([^@\n]+)", table, re.MULTILINE))


def copy_licences(libraries: set[Path], folder: Path) -> None:
    folder.mkdir()
    shutil.copy(ROOT / "LICENSE", folder)
    paths = {str(library.relative_to(PREFIX)) for library in libraries}
    index = "Bundled from conda-forge, where the recipe of each package names its source.\n\n"
    for record in sorted(PREFIX.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] in COMPILED_IN or paths.intersection(package["files"]):
            index += f"{package['name']} {package['version']}: {package['license']}\n"
            texts = Path(package["extracted_package_dir"], "info/licenses")
            if texts.is_dir():
                shutil.copytree(texts, folder / package["name"])
    (folder / "BUNDLED.txt").write_text(index)


def bundle(root: Path, programs: list[Path], scratch: Path) -> str:
    """Copy the programs' libraries to root/lib, and point everything at them. Returns the glibc that they need."""
    linked = linked_libraries(programs)
    copies = {file: root / "lib" / bundled_name(file) for file in sorted(linked) if file.is_relative_to(PREFIX)}
    (root / "lib").mkdir()
    for file, copy in copies.items():
        shutil.copy(file, copy)
    copy_licences(set(copies), root / "licenses")
    files = [*programs, *copies.values()]
    shared = symbols(PREFIX / "lib" / UNWINDER, *(linked - copies.keys()))
    renames = scratch / "symbols"
    renames.write_text("".join(f"{name} {name}.tare\n" for name in symbols(*files) - shared - LOOKED_UP_BY_NAME))
    run(binutils("strip"), "--strip-unneeded", *files)
    for file in files:
        changes = [] if file in programs else ["--set-soname", file.name]
        for name in run("patchelf", "--print-needed", file).split():
            if needed := copies.get((PREFIX / "lib" / name).resolve()):
                changes += ["--replace-needed", name, needed.name]
        run("patchelf", "--rename-dynamic-symbols", renames, file)
        # As RPATH, which LD_LIBRARY_PATH cannot override.
        folder = "$ORIGIN/lib" if file.parent == root else "$ORIGIN/../lib"
        run("patchelf", *changes, "--force-rpath", "--set-rpath", folder, file)
    run("patchelf", "--add-needed", UNWINDER, *programs)
    versions = re.findall(r"Name: GLIBC_2\.(\d+)", run(binutils("readelf"), "--version-info", *files))
    return f"2_{max(map(int, versions))}"


def make_wheel(build: Path, output: Path, scratch: Path) -> None:
    # The build backend gives the metadata, and the existing build gives the files.
    wheel = [sys.executable, "-m", "wheel"]
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--config-settings=wheel.cmake=false"]
    run(sys.executable, "-m", "pip", "wheel", *options, "--wheel-dir", scratch, ROOT)
    run(*wheel, "unpack", "--dest", scratch / "unpacked", *scratch.glob("*.whl"))
    [tree] = (scratch / "unpacked").iterdir()
    run("cmake", "--install", build, "--component", "python", "--prefix", tree)
    [module] = tree.glob("tare/_tare.*.so")
    glibc = bundle(tree / "tare", [module, tree / "tare/bin/tare"], scratch)
    version = re.search(r"cpython-(\d+)", module.name)
    python = f"cp{version[1]}-cp{version[1]}" if version else "cp312-abi3"
    [metadata] = tree.glob("*.dist-info/WHEEL")
    text = re.sub(r"Tag: .*", f"Tag: {python}-manylinux_{glibc}_{platform.machine()}", metadata.read_text())
    metadata.write_text(text.replace("Root-Is-Purelib: true", "Root-Is-Purelib: false"))
    print(run(*wheel, "pack", "--dest-dir", output, tree), end="")


def make_archive(build: Path, output: Path, scratch: Path) -> None:
    tree = scratch / f"tare-{run(build / 'tare', '--version').strip()}-linux-{platform.machine()}"
    run("cmake", "--install", build, "--component", "command", "--prefix", tree)
    glibc = bundle(tree, [tree / "bin/tare"], scratch)
    with tarfile.open(output / f"{tree.name}.tar.gz", "w:gz", compresslevel=6) as archive:
        archive.add(tree, tree.name)
    print(f"{output / tree.name}.tar.gz needs glibc {glibc.replace('_', '.')}")


def main() -> None:
    makers = {"wheel": make_wheel, "archive": make_archive}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=makers)
    parser.add_argument("build", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    options.output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        makers[options.kind](options.build.resolve(), options.output, Path(scratch))


if __name__ == "__main__":
    main()
