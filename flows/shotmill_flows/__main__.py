"""The entry point of the `shotmill` command."""

from shotmill_flows.cli.signals import exit_on_signal


def main() -> None:
    exit_on_signal()  # before the imports, which take a while
    from shotmill_flows.cli import main as commands

    commands.main()


if __name__ == "__main__":
    main()
