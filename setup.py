"""Installs the sibling folders under the nnunet_emf name, with the .pth file that tells nnU-Net about them."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

SIBLINGS = {f"nnunet_emf.{folder}": folder for folder in ("planners", "trainers", "dataset_conversion")}


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel takes nothing from build_lib; its root is the install command's target.
        root = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        root.mkdir(parents=True, exist_ok=True)
        (root / "nnunet_emf.pth").write_text("import nnunet_emf.host.discovery as d; d.install()\n")


setup(
    packages=[*find_packages(include=["nnunet_emf", "nnunet_emf.*"]), *SIBLINGS],
    package_dir={"nnunet_emf": "nnunet_emf", **SIBLINGS},
    package_data={"nnunet_emf.report": ["page.html"]},
    cmdclass={"build_py": BuildWithHook},
)
