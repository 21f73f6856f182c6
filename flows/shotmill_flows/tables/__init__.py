"""The tables that the terminal, the results page and the cards in Prefect's UI all show."""
