#!/usr/bin/env python3
"""`raygest train` as a Ray job: ray job submit -- jobs/train.py DATA [OPTIONS]"""

import sys

from raygest.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
