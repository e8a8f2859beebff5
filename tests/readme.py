"""Follow the README as a new user does: its install line, then its program, in a new environment.

python -m tests.readme
"""

import os
import re
import subprocess
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
STEPS = re.compile(r"```sh\n(pip install .*?)\n```\n\n```python\n(.*?)```", re.DOTALL)


def main():
    install, program = STEPS.search((ROOT / "README.md").read_text(encoding="utf-8")).groups()
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        variables = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}", "PIP_QUIET": "1"}
        variables.pop("PYTHONPATH", None)
        subprocess.run(install, shell=True, cwd=ROOT, env=variables, check=True)

        def printed(*command):
            return subprocess.check_output(command, cwd=folder, env=variables, text=True)

        assert re.fullmatch(
            r"\(100, 1024, 4\) \d+ episodes ended\n", printed("python", "-c", program)
        )
        assert '"native"' in printed("enfold", "run", "--envs", "64", "--steps", "100", "--json")


if __name__ == "__main__":
    main()
