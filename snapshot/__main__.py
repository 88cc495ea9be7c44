import sys

from snapshot.cli.main import main

sys.exit(main())
