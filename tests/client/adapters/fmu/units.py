"""Builds real units: from Python with pythonfmu (FMI 2), and from C with a compiler."""

import ctypes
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
GLOBAL_STATE, GLOBAL_HISTORY, NOISE, FIXED_STEP, CHATTER, ENDS_IN_ERROR = range(6, 12)


def build_python(script: Path, folder: Path) -> Path:
    unit = folder / f"{script.stem.title()}.fmu"
    command = [sys.executable, "-m", "pythonfmu", "build", "-f", script, "-d", folder]
    subprocess.run(command, check=True)
    return unit


def build_c(name: str, description: str, version: int, folder: Path) -> Path:
    if shutil.which("cc") is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("This unit needs a C compiler: apt-get install gcc")
    headers = Path(fmpy.__file__).parent / "c-code"
    # FMI has a unit export every function. These fail, unless the source has one of the name.
    declared = (headers / f"fmi{version}Functions.h").read_text()
    names = re.findall(r"#define (fmi\w+) +fmi\dFullName", declared)
    stubs = (f"__attribute__((weak)) int {name}(void) {{ return 3; }}\n" for name in names)
    (folder / "stubs.c").write_text("".join(stubs))
    library = folder / f"{name}{fmpy.sharedLibraryExtension}"
    command = ["cc", "-shared", "-fPIC", f"-I{headers}", f"-DVERSION={version}", "-o", library]
    subprocess.run([*command, HERE / f"{name}.c", folder / "stubs.c", "-lm"], check=True)
    platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    with zipfile.ZipFile(folder / f"{name}.fmu", "w") as unit:
        unit.write(HERE / description, "modelDescription.xml")
        unit.write(library, f"binaries/{platform}/{library.name}")
    return folder / f"{name}.fmu"


def counter(model, name: str) -> int:
    """A global of plant.c, in the library that a model's instances share."""
    library = next(Path(model.unpack(own=False)).glob("binaries/*/plant.*"))
    return ctypes.c_int.in_dll(ctypes.CDLL(library), name).value


def repacked(unit: Path, folder: Path, old: str, new: str) -> Path:
    """The unit with some text replaced, in its description and in the names of its files."""
    with zipfile.ZipFile(unit) as source, zipfile.ZipFile(folder / unit.name, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            if name == "modelDescription.xml":
                data = data.replace(old.encode(), new.encode())
            copy.writestr(name.replace(old, new), data)
    return folder / unit.name
