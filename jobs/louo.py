#!/usr/bin/env python3
"""`raygest louo` as a Ray job: ray job submit -- jobs/louo.py [DATA] [OPTIONS]"""

import sys

from raygest.cli import main

if __name__ == "__main__":
    main(["louo", *sys.argv[1:]])
