"""Builds real units: the example with pythonfmu (FMI 2), and plant.c with a compiler (FMI 3)."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import fmpy
import pytest

from tests.support.processes import ROOT

HERE = Path(__file__).parent
EXAMPLE = ROOT / "sims" / "fmu"
TANKS_TASK = EXAMPLE / "tanks_task.yaml"
# The values of plant.c's parameter `fault`.
RESET_FAILS, RESET_FORGETS, START_FAILS, STEP_FATAL, STEP_NAN = range(1, 6)


def build_python(script: Path, folder: Path) -> Path:
    unit = folder / f"{script.stem.title()}.fmu"
    command = [sys.executable, "-m", "pythonfmu", "build", "-f", script, "-d", folder]
    subprocess.run(command, check=True)
    return unit


def build_plant(folder: Path) -> Path:
    if shutil.which("cc") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("The FMI 3 unit needs a C compiler: apt-get install gcc")
    headers = Path(fmpy.__file__).parent / "c-code"
    # FMI has a unit export every function. These fail, unless plant.c has one of the name.
    names = re.findall(
        r"#define (fmi3\w+) +fmi3FullName", (headers / "fmi3Functions.h").read_text()
    )
    stubs = (f"__attribute__((weak)) int {name}(void) {{ return 3; }}\n" for name in names)
    (folder / "stubs.c").write_text("".join(stubs))
    library = folder / f"plant{fmpy.sharedLibraryExtension}"
    sources = [HERE / "plant.c", folder / "stubs.c"]
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{headers}", *sources, "-o", library], check=True)
    with zipfile.ZipFile(folder / "plant.fmu", "w") as unit:
        unit.write(HERE / "plant.xml", "modelDescription.xml")
        unit.write(library, f"binaries/{fmpy.platform_tuple}/{library.name}")
    return folder / "plant.fmu"


def repacked(unit: Path, folder: Path, old: str, new: str) -> Path:
    """The unit with some text replaced, in its description and in the names of its files."""
    with zipfile.ZipFile(unit) as source, zipfile.ZipFile(folder / unit.name, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            if name == "modelDescription.xml":
                data = data.replace(old.encode(), new.encode())
            copy.writestr(name.replace(old, new), data)
    return folder / unit.name
