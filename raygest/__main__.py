"""`python -m raygest`"""

from raygest.cli import main

main()
