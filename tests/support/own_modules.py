"""The example of the manual's page "Extending"."""

import re

from tests.support.servers import ROOT

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)[1]
OWN = ["network=my_models:MotionNet", "temporal=my_models:Recurrent"]
