"""The table of what moved. tests/release checks that it covers every name of each release."""

import subprocess
import sys
from importlib import import_module

import pytest

from capsteer.common import moved
from capsteer.common.io import download, tables

pytestmark = pytest.mark.filterwarnings("ignore:capsteer.* has moved:DeprecationWarning")


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)


def test_a_program_is_told_the_new_place_at_its_own_line():
    result = python("\nfrom capsteer.common.ahead import prepare_ahead as f; print(f.__name__)")
    assert result.stdout == "prefetch\n"
    assert (
        "<string>:2: DeprecationWarning: capsteer.common.ahead.prepare_ahead has moved to "
        "capsteer.common.io.prefetch.prefetch."
    ) in result.stderr


def test_an_old_name_is_the_same_object():
    old = import_module("capsteer.common.tables")
    with pytest.warns(DeprecationWarning, match=r"moved to capsteer\.common\.io\.tables\.read_table"):
        assert old.read_table is tables.read_table
    assert not hasattr(old, "no_such_name")
    with pytest.raises(ModuleNotFoundError):
        import_module("capsteer.common.never_there")


def test_patching_an_old_path_reaches_the_code_that_runs():
    before = download.PAUSE_SECONDS
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("capsteer.common.fetching.PAUSE_SECONDS", 123)
        assert download.PAUSE_SECONDS == 123
    assert before == download.PAUSE_SECONDS


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("common.stopping", {"handled", "stop"}),  # a module that is gone
        ("annotate.signals", {"Controls", "Length"}),  # one that has become a package
        ("pipeline.download", {"download"}),  # one that has lost a name
    ],
)
def test_a_star_import_gives_the_old_names(module, names):
    namespace = {}
    exec(f"from capsteer.{module} import *", namespace)
    assert names <= set(namespace)


def test_every_entry_leads_to_something_that_exists_under_that_name():
    pytest.importorskip("detectron2")
    for successor in moved.MODULES.values():
        assert import_module(moved.PREFIX + successor).__file__
    for place in (place for names in moved.NAMES.values() for place in names.values()):
        module, _, name = place.rpartition(".")
        assert name in vars(import_module(moved.PREFIX + module)), place
