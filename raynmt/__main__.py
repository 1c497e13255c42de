from raynmt.cli.main import main

main()
