#!/usr/bin/env python3
"""`raygest evaluate` as a Ray job: ray job submit -- jobs/evaluate.py MODEL DATA [--out RUN]"""

import sys

from raygest.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
