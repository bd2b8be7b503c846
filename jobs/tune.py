#!/usr/bin/env python3
"""`raygest tune` as a Ray job: ray job submit -- jobs/tune.py [DATA] --space FILE [OPTIONS]"""

import sys

from raygest.cli import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
