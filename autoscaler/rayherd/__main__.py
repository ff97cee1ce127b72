from rayherd.cli.main import main

raise SystemExit(main())
