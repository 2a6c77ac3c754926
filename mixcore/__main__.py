from mixcore.cli.main import main

main()
