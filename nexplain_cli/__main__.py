from nexplain_cli.commands.main import main

main()
