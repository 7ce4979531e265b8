import sys

from gemba_tasks.cli.main import main

sys.exit(main())
