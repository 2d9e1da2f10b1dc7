"""Mesa's software Vulkan driver, wrapped so that its device is lost once the file LOSE_FILE exists."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def environment(folder):
    """The variables that make it a process's only Vulkan driver."""
    if sys.platform != "linux" or not shutil.which("c++") or not list(Path("/usr/share/vulkan/icd.d").glob("lvp_*")):
        pytest.skip("needs Linux, a C++ compiler and Mesa's software Vulkan")
    library, manifest = folder / "losing.so", folder / "losing.json"
    subprocess.run(
        ["c++", "-shared", "-fPIC", Path(__file__).with_name("driver.cpp"), "-o", library, "-ldl"], check=True
    )
    driver = {"api_version": "1.3.230", "library_path": str(library)}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return {"VK_DRIVER_FILES": str(manifest), "VK_ICD_FILENAMES": str(manifest), "LOSE_FILE": str(folder / "lost")}
