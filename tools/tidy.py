"""Run clang-tidy on files of a CMake build, with the build's precompiled headers made anew for clang.

Parsing the standard library, CLI11 and GoogleTest would otherwise be most of the time of each file.
"""

import argparse
import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GCC_ONLY = ("-fpch-preprocess", "-fvect-cost-model", "-fopenmp-simd", "-Winvalid-pch")


def clang_command(entry: dict[str, str]) -> tuple[list[str], Path | None]:
    """The entry's flags as clang takes them, and the header that GCC has precompiled for it."""
    words = shlex.split(entry["command"])
    flags = [word for word in words[1 : words.index("-o")] if not word.startswith(GCC_ONLY)]
    flags += ["-isystem", f"{sys.prefix}/include"]  # which conda's GCC searches unasked
    if "-include" not in flags:
        return flags, None
    at = flags.index("-include")
    return flags[:at] + flags[at + 2 :], Path(flags[at + 1])


def precompile(header: Path, flags: list[str]) -> None:
    command = ["clang-22", "--driver-mode=g++", *flags, "-w", "-fpch-instantiate-templates", "-x", "c++-header", header]
    subprocess.run([*map(str, command), "-o", header.with_suffix(".clang")], check=True)


def tidy(file: Path, flags: list[str], header: Path | None) -> bool:
    if header:
        flags = [*flags, "-include-pch", str(header.with_suffix(".clang"))]
    done = subprocess.run(["clang-tidy", "--quiet", file, "--", *flags], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("-j", "--jobs", type=int, default=1)
    options = parser.parse_args()
    entries = json.loads((options.build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): clang_command(entry) for entry in entries}
    # A file that CMake does not build, such as a fuzz target, is read like the library's.
    library = next(command for file, command in commands.items() if file.is_relative_to(Path("src").resolve()))
    jobs = [(file, *commands.get(file.resolve(), library)) for file in options.files]
    headers = {header: commands[header.with_suffix(".hxx.cxx").resolve()][0] for _, _, header in jobs if header}
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(precompile, headers, headers.values()))
        passed = list(pool.map(lambda job: tidy(*job), jobs))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
