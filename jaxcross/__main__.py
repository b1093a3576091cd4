"""`python -m jaxcross`."""

import sys

from jaxcross.harness.main import main

sys.exit(main())
