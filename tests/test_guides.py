"""Every command of the tutorial and the guides: shortened in CI, and whole in accuracy-test."""

import pytest
from walkthrough import PAGES, follow, make_history

CASES = [
    pytest.param(page, shorten, id=f"{page.stem}-{'short' if shorten else 'whole'}", marks=mark)
    for page in PAGES
    for shorten, mark in (
        [(False, pytest.mark.slurm)]
        if page.stem == "run-on-a-cluster"
        else [(True, pytest.mark.long), (False, pytest.mark.slow)]
    )
]


@pytest.mark.parametrize(("page", "shorten"), CASES)
def test_a_reader_gets_through(page, shorten, tmp_path, make_photos):
    make_history(tmp_path)
    if page.stem == "from-hydra":  # it assumes the tutorial's folder
        make_photos()
    outputs = follow(page, tmp_path, shorten)
    assert outputs
    if page.stem == "find-what-changed":  # its output has no figure, so it is the page's own
        shown = page.read_text().partition("```text\n")[2].partition("```")[0]
        assert shown in outputs[2][1]
    assert [line for line, output in outputs if "Traceback" in output] == []


def test_a_command_that_fails_is_noticed(tmp_path):
    (page := tmp_path / "page.md").write_text("```sh\nexpframe list\nexpframe optimizer.lrr=1\n```")
    with pytest.raises(AssertionError, match=r"optimizer\.lrr"):
        follow(page, tmp_path, shorten=True)
