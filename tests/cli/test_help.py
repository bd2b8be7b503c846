import subprocess
import sys


def test_help_loads_no_heavy_library():
    code = (
        "import sys, raygest.cli; "
        "print(*{'ray', 'torch', 'mlflow', 'numpy', 'av', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
