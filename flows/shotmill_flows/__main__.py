from shotmill_flows.cli import main

main()
