"""Layout rules that the import contracts in pyproject.toml cannot express."""

import subprocess
import sys

from conftest import ROOT, run_process

RUN_HELP_WITHOUT_MODULES = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
from factmill.cli import main
main(["run", "--help"])
"""


def test_help_imports_no_slow_library():
    blocked_modules = ["numpy", "pyarrow", "pydantic", "rich"]
    subprocess.run([sys.executable, "-c", RUN_HELP_WITHOUT_MODULES, *blocked_modules], check=True)


def test_no_job_file_shadows_a_standard_module():
    assert not {path.stem for path in (ROOT / "jobs").glob("*.py")} & sys.stdlib_module_names


def test_hub_timeout_fits_in_the_milliseconds_of_epoll():
    script = (
        "import factmill, huggingface_hub.constants as constants\n"
        "assert 86_400 < constants.HF_HUB_ETAG_TIMEOUT < 2**31 / 1000"
    )
    run_process(sys.executable, "-c", script, HF_HUB_ETAG_TIMEOUT="3000000")
