from shotmill_flows.cli.main import main

main()
