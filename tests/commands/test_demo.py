import re

from samples import pixels


def test_the_demo_runs_from_phantoms_to_an_overlay(home):
    output = home.run_installed("nnunet-emf", "demo", "--minutes", 0.15)
    assert float(re.search(r"Dice on 4 unseen synthetic cases: (\S+)", output)[1]) > 0.7
    assert pixels(home.root / "nnunet-emf-demo/overlay.png").shape[2] == 3
    assert not home.raw.exists()
    assert "is not empty" in home.run_installed("nnunet-emf", "demo", "--out", home.root, status=1)
