from samples import figure_after, pixels


def test_the_demo_runs_from_phantoms_to_an_overlay(home):
    output = home.run_installed("nnunet-emf", "demo", "--minutes", 0.15)
    assert figure_after("Dice on 4 unseen synthetic cases:", output) > 0.7
    assert pixels(home.root / "nnunet-emf-demo/overlay.png").shape[2] == 3
    assert not home.raw.exists()
    assert "is not empty" in home.run_installed("nnunet-emf", "demo", "--out", home.root, status=1)
