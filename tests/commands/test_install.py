"""Each way to install, in an environment of its own that links to the dependencies of this one."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from nnunet_emf.host.discovery import homes

HOMES = homes()
PROJECT, SITE = Path(__file__).parents[2], Path(sysconfig.get_path("purelib"))
SEARCH = """
import importlib.util, nnunetv2
from nnunetv2.utilities.find_class_by_name import recursive_find_python_class as find
folder = nnunetv2.__path__[0] + "/imageio"
print(*(getattr(find(folder, name, "nnunetv2.imageio"), "__module__", None) for name in NAMES))
"""


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    def __init__(self, root, linked):
        venv.create(root, symlinks=True)
        self.root, self.python = root, root / "bin/python"
        self.site = next(root.glob("lib/*/site-packages"))
        for path in linked:
            (self.site / path.name).symlink_to(path)

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.python, *arguments)

    def finds(self, *names):
        return run(self.python, "-c", f"NAMES = {names}{SEARCH}", cwd=self.root).split()


def dependencies():
    return [path for path in SITE.iterdir() if "nnunet_emf" not in path.name and path.name != "__pycache__"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clutter = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "nnunet-emf-demo*", "venv")
    folder = shutil.copytree(PROJECT, tmp_path_factory.mktemp("source") / "clone", ignore=clutter)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all"],
    ):
        run("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", clone.parent, clone)
    return next(clone.parent.glob("*.whl"))


@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_found_after_install_and_gone_after_uninstall(way, clone, wheel, tmp_path):
    environment = Environment(tmp_path / "env", dependencies())
    before = set(environment.site.iterdir())
    source = {"wheel": [wheel], "git": [f"git+{clone.as_uri()}"], "editable": ["-e", clone]}[way]
    environment.pip("install", "--no-deps", "--no-build-isolation", *source)
    assert not {"trainers", "planners", "dataset_conversion", "tests"} & {
        path.name for path in environment.site.iterdir()
    }
    names = ["EMFImageIO", "PPANPlanner"] if way == "editable" else ["EMFImageIO"]
    assert environment.finds(*names) == [HOMES[name] for name in names]
    environment.pip("uninstall", "-y", "nnunet-emf")
    assert {path for path in environment.site.iterdir() if path.name != "__pycache__"} == before
    assert environment.finds("EMFImageIO") == ["None"]


def test_found_beside_an_editable_nnunet(wheel, tmp_path):
    environment = Environment(
        tmp_path / "env", [path for path in dependencies() if not path.name.startswith("nnunetv2")]
    )
    shutil.copytree(SITE / "nnunetv2", tmp_path / "host/nnunetv2")
    (tmp_path / "host/pyproject.toml").write_text('[project]\nname = "nnunetv2"\nversion = "2.8.1"\n')
    environment.pip("install", "--no-deps", "--no-build-isolation", "-e", tmp_path / "host", wheel)
    assert environment.finds("EMFImageIO", "NibabelIO")[0] == HOMES["EMFImageIO"]
    assert str(tmp_path / "host") in run(environment.python, "-c", "import nnunetv2; print(nnunetv2.__file__)")


def test_the_hook_knows_every_name_and_passes_on_others():
    from nnunetv2.utilities.find_class_by_name import recursive_find_python_class as find

    folder = str(SITE / "nnunetv2/imageio")
    assert [find(folder, name, "nnunetv2.imageio").__name__ for name in HOMES] == list(HOMES)
    assert find(folder, "NibabelIO", "nnunetv2.imageio").__module__.startswith("nnunetv2.")
    assert find(folder, "Missing", "nnunetv2.imageio") is None


def imported_by(code, folder):
    return set(run(sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)", cwd=folder).split())


def test_start_and_help_import_nothing_heavy(tmp_path):
    at_start = {name for name in imported_by("", tmp_path) if name.startswith("nnunet_emf")}
    assert at_start == {"nnunet_emf", "nnunet_emf.host", "nnunet_emf.host.discovery"}
    helped = imported_by("from nnunet_emf.cli import build_parser; build_parser().print_help()", tmp_path)
    assert not {"torch", "numpy", "nnunetv2"} & helped


def with_requirements(name):
    try:
        found = distribution(name)
    except PackageNotFoundError:
        return set()
    needs = [
        need
        for need in map(Requirement, found.requires or [])
        if not need.marker or need.marker.evaluate({"extra": ""})
    ]
    return {SITE / file.parts[0] for file in found.files if file.parts[0] not in ("..", "__pycache__")}.union(
        *(with_requirements(need.name) for need in needs)
    )


def test_the_documented_small_install_predicts(lab, wheel, volume_export, photo_export, tmp_path):
    names = re.search(r"^pip install (numpy .*)$", (PROJECT / "docs/prediction.md").read_text(), re.MULTILINE)[
        1
    ].split()
    environment = Environment(tmp_path / "env", set().union(*map(with_requirements, names)))
    environment.pip("install", "--no-deps", wheel)
    assert not (environment.site / "torch").exists()
    for export, source, count in ((volume_export, "phantoms/imagesTs", 4), (photo_export, "photos/images", 10)):
        arguments = ("predict", "-m", export, "-i", lab.root / source, "-o", tmp_path / export.stem, "--overlays")
        assert f"Wrote {count} masks" in run(environment.root / "bin/nnunet-emf", *arguments)
