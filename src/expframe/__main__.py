from expframe.cli.main import main

main()
